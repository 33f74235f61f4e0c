# LinnOS's network (Hao et al., OSDI 2020).
hidden: [256]
outputs: 2
loss: hinge
positive_weight: 5
batch_size: 128
