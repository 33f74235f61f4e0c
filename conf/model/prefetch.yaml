# A small network that predicts the chance that a prefetched extent is used in time.
hidden: [16]
loss: squared
scaling: range
learning_rate: 0.01
batch_size: 1024
max_epochs: 30
patience: 6
