# A small network that chooses whether a λ call runs on the host or on the device.
hidden: [32]
log_features: [in_flight, cores]
learning_rate: 1e-2
batch_size: 128
max_epochs: 100
patience: 15
