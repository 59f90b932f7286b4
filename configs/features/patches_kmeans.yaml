# Filters without labels: k-means centres on whitened patches of MNIST, pooled, under a linear classifier.
data: {name: mnist, validation: 0}
layers:
  - type: conv2d
    filters: 64
    kernel: 7
    contrast: 0.01
    activation: relu
    frozen: true
    pretrain:
      method: kmeans
      patches: 100000
      whiten: zca
  - {type: avg_pool, size: 8, stride: 7}
  - type: dense
    pretrain: {method: supervised, regularization: {l2: 1e-4}, optimizer: lbfgs, epochs: 100}
train: {epochs: 0}
