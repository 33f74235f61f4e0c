# LinnOS's network with two more layers, as in LAKE.
hidden: [256, 256, 256]
outputs: 2
loss: hinge
positive_weight: 5
batch_size: 128
