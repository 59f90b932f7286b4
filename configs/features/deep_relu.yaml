# Six hidden layers under plain momentum: ReLU units from random weights.
# `nnctl eval --layers` shows each layer's gradient and inactive units.
data: {name: mnist}
layers:
  - &hidden {type: dense, units: 128, activation: relu}
  - *hidden
  - *hidden
  - *hidden
  - *hidden
  - *hidden
  - {type: dense}
optimizer: {type: sgd, lr: 0.03, momentum: 0.9}
train: {epochs: 10, batch_size: 128}
