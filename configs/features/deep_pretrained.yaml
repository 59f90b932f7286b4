# Six hidden layers under plain momentum: sigmoid units, pretrained as denoising autoencoders.
# `nnctl eval --layers` shows each layer's gradient and inactive units.
data: {name: mnist}
layers:
  - &hidden
    type: dense
    units: 128
    activation: sigmoid
    pretrain: {method: autoencoder, noise: 0.2, optimizer: {type: adam, lr: 0.005}, epochs: 5}
  - *hidden
  - *hidden
  - *hidden
  - *hidden
  - *hidden
  - {type: dense}
optimizer: {type: sgd, lr: 0.03, momentum: 0.9}
train: {epochs: 10, batch_size: 128}
