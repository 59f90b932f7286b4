# The outlines of six kinds of leaf, from the UCR archive, as series of 427 steps.
# Save them in datasets/osu_leaf.npz, as x_train, y_train, x_test and y_test.
data:
  path: ../../datasets/osu_leaf.npz
layers:
  - {type: conv1d, filters: 32, kernel: 7, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: avg_pool, size: 2, padding: same}
  - {type: conv1d, filters: 32, kernel: 5, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: avg_pool, size: 2, padding: same}
  - {type: conv1d, filters: 64, kernel: 5, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: avg_pool, size: 2, padding: same}
  - {type: conv1d, filters: 64, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - global_avg_pool
  - dense
loss: {type: cross_entropy, label_smoothing: 0.1}
optimizer: {type: adamw, lr: 0.02, weight_decay: 0.1}
schedule: one_cycle
train: {ensemble: 5, epochs: 150, batch_size: 16}
