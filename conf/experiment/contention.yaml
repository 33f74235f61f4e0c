# @package _global_
# LAKE: does the policy leave the worker's device to a program that needs it?
defaults:
  - /worker
  - override /target: none

experiment:
  name: contention
  script: lakeml.experiments.contention

contention:
  application: knn # or any other of experiment=crossover
  batch: 16
  references: 4096
  threshold: 0 # measured
  busy_percent: 25
  phase_seconds: 2
  cycles: 2
