# Predict the label of whichever probe recorded the trace as a number, from all of its fields.
defaults:
  - override /model@_global_.model: general

name: regression
label: ""
features: [] # all but identifiers and clocks
regression: true
