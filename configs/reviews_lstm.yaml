# Read short reviews word by word. Their verdict turns on "not" and "but", which an LSTM follows.
# `nnctl init datasets/reviews.csv` writes a bag of words for them, which knows little of order.
task: classification
data:
  path: ../datasets/reviews.csv
  y: verdict
  columns: {review: text}
  test: 0.2
layers:
  - {type: embedding, size: 16}
  - {type: lstm, units: 32}
  - {type: dense}
optimizer: {type: adam, lr: 0.01}
schedule: cosine
train: {epochs: 15, batch_size: 32}
