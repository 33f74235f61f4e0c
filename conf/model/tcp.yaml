# For choosing a congestion control. A forest averages out the noise of a log with few rows.
kind: forest
trees: 64
max_depth: 5
min_samples_leaf: 40
