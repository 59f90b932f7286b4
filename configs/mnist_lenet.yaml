# Caffe's LeNet recipe: about 10,000 steps on all 60,000 training images.
data: {name: mnist, validation: 0}
layers:
  - {type: conv2d, filters: 20, kernel: 5}
  - {type: max_pool, size: 2}
  - {type: conv2d, filters: 50, kernel: 5}
  - {type: max_pool, size: 2}
  - {type: dense, units: 500, activation: relu}
  - {type: dense}
regularization: {l2: 5e-4}
optimizer: {type: sgd, lr: 0.01, momentum: 0.9}
schedule: {type: inverse_power, gamma: 1e-4, power: 0.75}
train: {epochs: 11, batch_size: 64}
