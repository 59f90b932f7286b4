# Fashion-MNIST with batch norm, on mirrored and shifted images.
data:
  name: fashion-mnist
  validation: 0.05
  augment: {flip: true, shift: 1}
layers:
  - {type: conv2d, filters: 32, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: max_pool, size: 2}
  - {type: conv2d, filters: 64, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: max_pool, size: 2}
  - {type: dense, units: 128}
  - {type: batch_norm, activation: relu}
  - {type: dropout, rate: 0.2}
  - {type: dense}
optimizer: {type: adamw, lr: 0.005, weight_decay: 0.05}
schedule: one_cycle
train: {epochs: 12, batch_size: 64}
