# One regression tree that predicts how much a knode's pages will be reused.
kind: tree
max_depth: 8
min_samples_leaf: 50
