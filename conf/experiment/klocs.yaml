# @package _global_
# KLOCs: does it pay to tier kernel objects by file and socket?
defaults:
  - override /target: none
  - override /probe: kobjects

experiment:
  name: klocs
  script: lakeml.experiments.klocs

seeds: 3

guest:
  slow_mib: 512

klocs:
  workloads: [rocksdb, redis, fileserver]
  fast_share: 0.5
  fast_sweep: [0.125, 0.25, 1]
  ratio: 4
  ratio_sweep: [2, 8]
  tick_ms: 100
  cold_ticks: 10
  scan_ms: 2000
  pages_per_second: 25600
  fast_node: 0
  slow_node: 1
