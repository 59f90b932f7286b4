# Colour filters from one photograph, by a sparse autoencoder. The high floor keeps whitening from raising the noise.
# Only the first layer matters: the second is there to give the network an output.
task: autoencoder
data: {path: ../../datasets/photo.h5, validation: 0}
layers:
  - type: conv2d
    filters: 64
    kernel: 7
    padding: same
    contrast: 0.001
    activation: sigmoid
    pretrain:
      method: autoencoder
      patches: 30000
      whiten: zca
      whiten_floor: 1
      sparsity: {target: 0.035, weight: 5}
      regularization: {l2: 0.02}
      optimizer: lbfgs
      epochs: 300
  - {type: conv2d, kernel: 1}
train: {epochs: 0}
