# Two sparse autoencoders and a softmax, each fitted alone, and then fine-tuned together.
# `--set train.epochs=0` stops before the fine-tuning.
data: {name: mnist, validation: 0}
layers:
  - &hidden
    type: dense
    units: 200
    activation: sigmoid
    pretrain:
      method: autoencoder
      sparsity: {target: 0.1, weight: 3}
      regularization: {l2: 3e-3}
      optimizer: lbfgs
      epochs: 400
  - *hidden
  - type: dense
    regularization: {l2: 1e-4}
    pretrain: {method: supervised, regularization: {l2: 3e-3}, optimizer: lbfgs, epochs: 400}
optimizer: lbfgs
train: {epochs: 400}
