# @package _global_
# Does a hook change how a job runs? With it off, in shadow and enforcing.
defaults:
  - /ab

experiment:
  name: ab
  script: lakeml.experiments.ab
