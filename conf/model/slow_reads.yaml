# A small network for the task slow_reads, whose features span many decades.
hidden: [32]
log_features: ["*"]
positive_weight: 5
learning_rate: 3e-4
batch_size: 128
