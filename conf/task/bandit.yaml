# Learn which action earns the highest reward, from the log of a slot that has explored.
defaults:
  - override /model@_global_.model: bandit

name: bandit
bandit: true
label: "" # the reward is the column `outcome`
features: [] # the slot's
