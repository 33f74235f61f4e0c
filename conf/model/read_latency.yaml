# A regression of a read's latency, for the policy lakeml of experiment=linnos.
hidden: [32]
log_features: ["*"]
# The gamma loss is lowest at the mean, which rare stalls dominate. A fit to the logarithm of the
# latency would ignore them.
loss: gamma
learning_rate: 1e-3
batch_size: 128
patience: 30
