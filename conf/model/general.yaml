# For fields that nobody has studied yet: sizes, counts and times that may span many decades.
hidden: [32, 16]
log_features: [auto]
headroom: 16
balanced: null # class weights, if there are classes
learning_rate: 3e-3
batch_size: 128
