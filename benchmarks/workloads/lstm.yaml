# An LSTM that reads an image's 28 rows as a sequence.
task: classification
data: {path: fashion_rows.h5, validation: 0, normalize: {scale: 0.00392156862745098}}
layers:
  - {type: lstm, units: 128}
  - {type: dense, units: 10}
loss: cross_entropy
optimizer: {type: adam, lr: 0.001}
train: {epochs: 4, batch_size: 64}
