# The thesis's PyTorch network for this task (its table 5.8), with a logarithmic delta_ns and larger batches.
hidden: [61]
log_features: [delta_ns]
balanced: true
learning_rate: 3e-3
weight_decay: 1e-5
batch_size: 256
