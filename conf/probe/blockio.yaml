# @package _global_
defaults:
  - /disk

probe:
  name: blockio
  script: lakeml.subsystems.blockio.probe.source
