# @package _global_
# Can a small network tell when the balancer will move a hot task?
defaults:
  - /ab
  - override /probe: sched
  - override /task: forced_now

experiment:
  name: forced_migrations
  script: lakeml.experiments.forced_migrations

forced:
  workloads: [hackbench, zstd, sqlite, primesieve, spin-sleep] # unless workload= names one
  seconds: null # of each run; the workload's own by default
  ab: true
