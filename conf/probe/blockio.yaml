# @package _global_
# Each read and write that a block driver completes.
defaults:
  - /disk

probe:
  name: blockio
  script: lakeml.subsystems.blockio.probe.source
