# @package _global_
# LinnOS: does moving the reads predicted slow cut their latency?
defaults:
  - /disk
  - /worker
  - override /target: none

experiment:
  name: linnos
  script: lakeml.experiments.linnos

seeds: 5

loop:
  policies: [baseline, random, hedge, least-pending, linnos, linnos+1, linnos+2, lakeml, oracle]
  seconds: null
  rows: 16000
  epochs: 4
  inference_ns: null

# On a kernel, the settings of each replica's service. Times are the drives'.
offload:
  policy: engine # or worker, auto, none
  threshold: 0
  busy_percent: 25
  batch: 32
  wait_us: 100
  deadline_us: 100000
  window: 0
  period: 16
