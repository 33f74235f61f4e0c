# LinnOS's network (Hao et al., OSDI 2020).
hidden: [256]
outputs: 2
batch_size: 128
