# Learn 8x8 digits without their labels, through units that are each active a tenth of the time.
# `nnctl eval` shows how near the units' mean activations came to that target.
task: autoencoder
data:
  path: ../datasets/digits.h5
layers:
  - {type: dense, name: code, units: 64, activation: sigmoid, sparsity: {target: 0.1, weight: 3}}
  - {type: dense, activation: sigmoid}
loss: squared_error
regularization: {l2: 1e-4}
optimizer: {type: adam, lr: 0.02}
schedule: cosine
train: {epochs: 200, batch_size: 128}
