# Heimdall's network (Kurniawan et al., EuroSys 2025), with LinnOS's weight on slow reads.
hidden: [128, 16]
scaling: range
positive_weight: 5
batch_size: 128
