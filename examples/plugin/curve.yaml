data: {path: ../../datasets/curve.h5}
layers:
  - {type: dense, units: 32}
  - {type: gain, start: 2, activation: softsign}
  - dense
loss: log_cosh
optimizer: {type: lion, lr: 0.003}
schedule: {type: triangular, period: {epochs: 40}}
train: {epochs: 20, batch_size: 16}
