# Learn the label of whichever probe recorded the trace, from all of its fields.
defaults:
  - override /model@_global_.model: general

name: probe
label: ""
features: [] # all but identifiers and clocks
