# A small network that picks the side of a λ request.
hidden: [32]
log_features: [in_flight, cores]
learning_rate: 1e-2
batch_size: 128
max_epochs: 100
patience: 15
