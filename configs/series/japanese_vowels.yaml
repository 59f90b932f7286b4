# Which of nine speakers said each utterance, from the UEA archive. Utterances have 7 to 29 frames of 12 values.
# Save them in datasets/ as two tables with a row for each frame: utterance, frame, the values, and speaker.
data:
  path: ../../datasets/japanese_vowels_train.csv
  test: {path: ../../datasets/japanese_vowels_test.csv}
  series: utterance
  time: frame
  y: speaker
layers:
  - {type: conv1d, filters: 64, kernel: 5, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: conv1d, filters: 64, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: conv1d, filters: 64, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - global_avg_pool
  - dense
loss: {type: cross_entropy, label_smoothing: 0.1}
optimizer: {type: adamw, lr: 0.02, weight_decay: 0.1}
schedule: one_cycle
train: {ensemble: 5, epochs: 113, batch_size: 16}
