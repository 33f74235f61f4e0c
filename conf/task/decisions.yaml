# Learn the label that a BPF program reports for its slot, from the slot's log of decisions.
defaults:
  - override /model@_global_.model: general

name: decisions
label: "" # the column `outcome`
features: [] # the slot's
