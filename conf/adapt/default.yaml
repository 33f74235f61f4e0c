# How `lakeml adapt` monitors a live model, retrains it, and promotes the new one.

# The slot to monitor. If null, the one that is named like the probe, or whose log trained the
# model. A mirror's replica must not enforce,
# because a read that was moved elsewhere shows no outcome.
slot: null
# The live score to monitor: `balanced_accuracy` or `agreement` for a classifier, and `r2` or `mae`
# for a regression. If null, the first that suits the model.
metric: null
window_s: 2 # The shortest length of a monitoring window, in seconds.
min_calls: 300 # The smallest number of scored calls in a window. A window lasts until it has them.
# A window counts as poor if its score is this far below the model's validation score, or below its
# best run of windows since then. For `mae`, it is a share of the window's error.
drop: 0.05
# The number of poor windows in a row that start retraining, and of windows in a trial. A bandit is
# retrained after every `patience` times `min_calls` rewards.
patience: 3
# How far a candidate's score must exceed the serving model's. For `mae`, the share by which the
# candidate must cut the error.
margin: 0.01
rows: 20000 # The most calls that are kept for retraining: from a window, or for a bandit in all.
seconds: null # How long to run, in seconds. If null, until Ctrl-C or the end of the workload.
workloads: [] # Workloads to run in turn. They share `seconds` equally, which must then be set.
