# @package _global_
defaults:
  - /ab

experiment:
  name: ab
  script: lakeml.experiments.ab
