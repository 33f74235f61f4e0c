# @package _global_
# A program whose set of hot pages moves.
workload:
  name: hotset
  seconds: 48
  script: lakeml.subsystems.tiering.live.collected

pages:
  process: hotset

hotset:
  pages: 4096
  fast_node: 0
  slow_node: 1
  unruly: false # huge pages, forks and unmapping
