# Softmax regression on MNIST's raw pixels: the baseline that learned features must beat.
data: {name: mnist, validation: 0}
layers:
  - {type: dense}
regularization: {l2: 1e-4}
optimizer: lbfgs
train: {epochs: 100}
