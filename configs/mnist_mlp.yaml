# A multilayer perceptron for MNIST, which is downloaded on first use.
data: {name: mnist}
layers:
  - {type: dense, units: 512, activation: relu}
  - {type: dropout, rate: 0.2}
  - {type: dense}
optimizer: {type: adam, lr: 0.002}
schedule: cosine
train: {epochs: 12, batch_size: 128}
