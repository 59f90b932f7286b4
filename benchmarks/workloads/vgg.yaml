# 32x32 colour images through stacked `same` 3x3 layers with batch norm.
task: classification
data: {path: colour_32.h5, validation: 0, normalize: {scale: 0.00392156862745098}}
layers:
  - {type: conv2d, filters: 32, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: conv2d, filters: 32, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: max_pool, size: 2}
  - {type: conv2d, filters: 64, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: conv2d, filters: 64, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: max_pool, size: 2}
  - {type: dense, units: 10}
loss: cross_entropy
optimizer: {type: adam, lr: 0.001}
train: {epochs: 3, batch_size: 64}
