# @package _global_
# A program whose set of hot pages moves.
workload:
  name: hotset
  seconds: 48
  script: lakeml.subsystems.tiering.live.collected

pages:
  process: hotset

hotset:
  pages: 4096 # The number of pages that the workload writes to.
  fast_node: 0 # The NUMA node of the fast tier.
  slow_node: 1 # The NUMA node of the slow tier.
  unruly: false # Whether it also uses huge pages, forks and unmaps memory.
