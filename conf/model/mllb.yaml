# MLLB's network and optimizer (Chen et al., APSys 2020).
hidden: [10]
learning_rate: 5e-4
batch_size: 64
