# Two transformer blocks over an image's 49 patches of 4 x 4 pixels.
task: classification
data: {path: fashion_patches.h5, validation: 0, normalize: {scale: 0.00392156862745098}}
layers:
  - {type: dense, units: 64, flatten: false}
  - &attention {type: residual, layers: [{type: layer_norm}, {type: attention, heads: 4}]}
  - &feed_forward
    type: residual
    layers:
      - {type: layer_norm}
      - {type: dense, units: 256, activation: relu, flatten: false}
      - {type: dense, units: 64, flatten: false}
  - *attention
  - *feed_forward
  - {type: global_avg_pool}
  - {type: dense, units: 10}
loss: cross_entropy
optimizer: {type: adam, lr: 0.001}
train: {epochs: 4, batch_size: 64}
