# For fields that nobody has studied yet: sizes, counts and times that may span many decades.
hidden: [32, 16]
log_features: ["*"]
learning_rate: 3e-3
batch_size: 128
