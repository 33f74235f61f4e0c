# @package _global_
# LAKE: does the policy leave the worker's device to a program that needs it?
defaults:
  - /worker
  - override /target: none

experiment:
  name: contention
  script: lakeml.experiments.contention
  uses: [seed, seeds, contention, worker]

contention:
  application: knn # What the calls compute: any of `crossover.applications`.
  batch: 16 # Items in each call.
  references: 4096 # Rows among which `knn` searches.
  threshold: 0 # The batch size from which the policy `auto` uses the worker. 0 measures it.
  busy_percent: 25 # `auto` avoids the worker while others use this percentage of its device.
  phase_seconds: 2 # Seconds for which the competitor works, and for which it then pauses.
  cycles: 2 # Cycles of work and pause that are measured under each policy.
