# @package _global_
# Does a job run better when a model decides? Compares a hook off, in shadow and enforcing.
defaults:
  - /ab

experiment:
  name: ab
  script: lakeml.experiments.ab
  # The keys from `seed` on are those that the bundled workloads' scripts read.
  uses: [ab, probe, tuning, workload, seed, trace]
