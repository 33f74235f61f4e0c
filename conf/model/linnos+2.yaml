# LinnOS's network with two more layers, as in LAKE.
hidden: [256, 256, 256]
outputs: 2
batch_size: 128
