# A small network that predicts the chance that a prefetched extent is used in time.
hidden: [16]
loss: squared
scaling: range
learning_rate: 0.01
batch_size: 512
max_epochs: 15
patience: 3
