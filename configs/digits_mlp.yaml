# Classify 8x8 handwritten digits. The task, the loss and the ten outputs follow from the data.
data:
  path: ../datasets/digits.h5
layers:
  - {type: dense, units: 128, activation: relu}
  - {type: dropout, rate: 0.2}
  - {type: dense}
optimizer: {type: adam, lr: 0.01}
schedule: cosine
train: {epochs: 40, batch_size: 32}
