# A network that predicts a page's accesses per epoch, from the tiering hook's features.
hidden: [32, 16]
log_features: ["*"]
scaling: range
loss: poisson
learning_rate: 1e-2
batch_size: 512
max_epochs: 12
patience: 4
