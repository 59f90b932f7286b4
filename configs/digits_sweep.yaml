# Twenty networks for the bundled digits, each scored by 3-fold cross-validation: `nnctl sweep` this file.
data:
  path: ../datasets/digits.h5
layers:
  - {type: dense, units: 64, activation: relu}
  - {type: dense}
optimizer: {type: adam, lr: 0.001}
train: {epochs: 40, batch_size: 32}
sweep:
  search: grid
  folds: 3
  parameters:
    layers.0.units: [16, 32, 64, 128]
    optimizer.lr: [0.0003, 0.001, 0.003, 0.01, 0.03]
