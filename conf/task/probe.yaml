# Learn the label of whichever probe recorded the trace, from all of its fields.
defaults:
  - override /model@_global_.model: general

name: probe
label: ""
features: [] # all but the clock
percentile: 50 # where a label that is a number is split in two
