# KML's readahead network (Akgun et al., 2021).
hidden: [15, 5]
activation: sigmoid
learning_rate: 1e-2
