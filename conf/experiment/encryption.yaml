# @package _global_
# LAKE: an encrypted volume whose cipher the worker serves.
defaults:
  - /worker

experiment:
  name: encryption
  script: lakeml.experiments.encryption

encryption:
  policies: [kernel, generic, worker, worker+kernel]
  block_kib: [4, 16, 64, 256, 1024, 2048]
  mib: null # 256, or 4 under emulation
  batch: 64
