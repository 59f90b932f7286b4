# A bag of words and n-grams: a gather, a scatter-add and the update of a large table decide.
task: classification
data: {path: tokens.h5, validation: 0}
layers:
  - {type: embedding_bag, vocabulary: 26001, size: 64, mode: mean, token_dropout: 0, lr_factor: 1}
  - {type: dense, units: 77}
loss: cross_entropy
optimizer: {type: adam, lr: 0.005}
train: {epochs: 8, batch_size: 256}
