# The network of Keras's MNIST example.
data: {name: mnist}
layers:
  - {type: conv2d, filters: 32, kernel: 3, activation: relu}
  - {type: max_pool, size: 2}
  - {type: conv2d, filters: 64, kernel: 3, activation: relu}
  - {type: max_pool, size: 2}
  - {type: dropout, rate: 0.5}
  - {type: dense}
optimizer: adam
train: {epochs: 15, batch_size: 128}
