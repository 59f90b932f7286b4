# A sparse autoencoder on MNIST, whose units become pen strokes.
task: autoencoder
data: {name: mnist, validation: 0}
layers:
  - {type: dense, name: code, units: 196, activation: sigmoid, sparsity: {target: 0.1, weight: 3}}
  - {type: dense, activation: sigmoid}
regularization: {l2: 3e-3}
optimizer: lbfgs
train: {epochs: 400}
