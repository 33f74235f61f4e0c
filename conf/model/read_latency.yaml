# A regression of how slow a read would be on a drive, for the policy lakeml of experiment=linnos.
hidden: [32]
log_features: ["*"]
# The gamma loss is lowest at the mean, which rare stalls dominate. A fit to the logarithm of the
# latency would ignore them.
loss: gamma
learning_rate: 3e-3
batch_size: 512
patience: 30
# A policy loads the drives otherwise than the recording did, and the engine is slower out of range.
headroom: 16
