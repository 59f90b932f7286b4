# Filters without labels: a sparse autoencoder's units on whitened patches of MNIST, pooled, under a linear classifier.
data: {name: mnist, validation: 0}
layers:
  - type: conv2d
    filters: 64
    kernel: 7
    contrast: 0.01
    activation: relu
    frozen: true
    pretrain:
      method: autoencoder
      patches: 100000
      whiten: zca
      activity: {l1: 0.3}
      regularization: {l2: 3e-2}
      optimizer: lbfgs
      epochs: 200
  - {type: avg_pool, size: 8, stride: 7}
  - type: dense
    pretrain: {method: supervised, regularization: {l2: 1e-4}, optimizer: lbfgs, epochs: 100}
train: {epochs: 0}
