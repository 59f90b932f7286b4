# All 7 columns of ETTh1, 96 hours ahead, under the published protocol: 12 months train, 4 validate and 4 test.
# Save ETT-small/ETTh1.csv of the ETDataset repository in datasets/. The published MSE is `scaled_mse` of `nnctl eval`.
task: forecast
data:
  path: ../../datasets/ETTh1.csv
  time: date
  until: 2018-02-21
  window: {length: 336, horizon: 96}
  validation: 0.2
  test: 0.2
layers:
  - type: reversible_norm
    centre: last
    layers: [{type: time_dense, init: zeros}]
optimizer: {type: adam, lr: 0.002}
schedule: one_cycle
train: {epochs: 10, batch_size: 64}
