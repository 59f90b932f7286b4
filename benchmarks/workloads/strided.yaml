# 128x128 colour images, shrunk by strides.
task: classification
data: {path: colour_128.h5, validation: 0, normalize: {scale: 0.00392156862745098}}
layers:
  - {type: conv2d, filters: 16, kernel: 5, stride: 2, padding: 2, activation: relu}
  - {type: conv2d, filters: 32, kernel: 3, stride: 2, padding: 1, activation: relu}
  - {type: conv2d, filters: 64, kernel: 3, stride: 2, padding: 1, activation: relu}
  - {type: conv2d, filters: 64, kernel: 3, stride: 2, padding: 1, activation: relu}
  - {type: dense, units: 10}
loss: cross_entropy
optimizer: {type: adam, lr: 0.001}
train: {epochs: 3, batch_size: 32}
