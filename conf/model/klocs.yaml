# A small random forest that predicts when a knode is next used.
kind: forest
trees: 16
max_depth: 8
min_samples_leaf: 5
bootstrap: false
