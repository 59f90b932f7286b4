# Self-taught learning: features from unlabelled 5s to 9s, used unchanged to classify 0s to 4s.
data: {name: mnist, classes: [0, 1, 2, 3, 4], validation: 0}
layers:
  - type: dense
    units: 200
    activation: sigmoid
    frozen: true
    pretrain:
      method: autoencoder
      data: {classes: [5, 6, 7, 8, 9]}
      sparsity: {target: 0.1, weight: 3}
      regularization: {l2: 3e-3}
      optimizer: lbfgs
      epochs: 400
  - type: dense
    pretrain: {method: supervised, regularization: {l2: 1e-4}, optimizer: lbfgs, epochs: 100}
train: {epochs: 0}
