# A small tree that predicts a request's service time in ns, for Wave's learned scheduler.
kind: tree
loss: squared
max_depth: 6
min_samples_leaf: 5
