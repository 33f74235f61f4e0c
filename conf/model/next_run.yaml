# A tree that predicts a task's next run in ns. It is cheap enough to ask at every wakeup.
kind: tree
max_depth: 8
min_samples_leaf: 20
