# A small convolutional network on the bundled 8x8 digits.
data:
  path: ../datasets/digits.h5
layers:
  - {type: conv2d, filters: 16, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: conv2d, filters: 32, kernel: 3, padding: same, activation: relu}
  - {type: max_pool, size: 2}
  - {type: dropout, rate: 0.3}
  - {type: dense}
optimizer: {type: adam, lr: 0.01}
schedule: cosine
train: {epochs: 20, batch_size: 32}
