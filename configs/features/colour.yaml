# Colour filters from one photograph, by k-means. `--set layers.0.pretrain.method=gmm` gives a mixture's.
# Only the first layer matters: the second is there to give the network an output.
task: autoencoder
data: {path: ../../datasets/photo.h5, validation: 0}
layers:
  - type: conv2d
    filters: 64
    kernel: 7
    padding: same
    contrast: 0.001
    activation: relu
    pretrain: {method: kmeans, whiten: zca}
  - {type: conv2d, kernel: 1}
train: {epochs: 0}
