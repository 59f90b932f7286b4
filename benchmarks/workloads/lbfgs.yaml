# A sparse autoencoder by L-BFGS on all rows at once.
task: autoencoder
data: {path: fashion.h5, validation: 0, normalize: {scale: 0.00392156862745098}}
layers:
  - {type: dense, units: 196, activation: sigmoid, sparsity: {target: 0.1, weight: 3}}
  - {type: dense, units: 784, activation: sigmoid}
loss: squared_error
regularization: {l2: 0.003}
optimizer: {type: lbfgs}
train: {epochs: 40}
