# A forest that predicts a page's accesses per epoch, from the tiering hook's features.
kind: forest
trees: 4
max_depth: 10
min_samples_leaf: 10
