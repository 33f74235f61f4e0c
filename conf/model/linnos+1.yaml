# LinnOS's network with one more layer, as in LAKE.
hidden: [256, 256]
outputs: 2
batch_size: 128
