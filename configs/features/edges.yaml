# The sparse autoencoder of the UFLDL tutorial: 8x8 patches of photographs give edge detectors.
task: autoencoder
data: {path: ../../datasets/patches.h5, validation: 0}
layers:
  - {type: dense, name: code, units: 25, activation: sigmoid, sparsity: {target: 0.01, weight: 3}}
  - {type: dense, activation: sigmoid}
regularization: {l2: 1e-4}
optimizer: lbfgs
train: {epochs: 400}
