# A middling convolutional network at a batch size of 8.
task: classification
data: {path: fashion_12800.h5, validation: 0, normalize: {scale: 0.00392156862745098}}
layers:
  - {type: conv2d, filters: 16, kernel: 5, padding: same, activation: relu}
  - {type: max_pool, size: 2}
  - {type: conv2d, filters: 32, kernel: 3, activation: relu}
  - {type: avg_pool, size: 2}
  - {type: dense, units: 64, activation: relu}
  - {type: dense, units: 10}
loss: cross_entropy
optimizer: {type: adam, lr: 0.001}
train: {epochs: 3, batch_size: 8}
