# For a bandit's policy. A log may have only a few hundred rows, so an epoch has few steps.
hidden: [32, 16]
log_features: [auto]
headroom: 16
learning_rate: 3e-3
batch_size: 64
max_epochs: 150
patience: 20
max_depth: 4 # of a tree, whose leaves must average out noisy rewards
min_samples_leaf: 20
