# How `lakeml adapt` watches, retrains and promotes. docs/reference/live.md says what each key means.
slot: null
metric: balanced_accuracy
window_s: 2
min_calls: 300
drop: 0.05
patience: 3
margin: 0.01
rows: 20000
seconds: null
workloads: []
