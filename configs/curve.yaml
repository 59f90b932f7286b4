# Fit a noisy curve of one variable with sigmoid units. The noise has a deviation of 0.2,
# so an rmse near 0.2 is the best there is.
task: regression
data:
  path: ../datasets/curve.h5
layers:
  - {type: dense, units: 20, activation: sigmoid}
  - {type: dense}
loss: squared_error
optimizer: {type: adam, lr: 0.05}
schedule: cosine
train: {epochs: 200, batch_size: 32}
