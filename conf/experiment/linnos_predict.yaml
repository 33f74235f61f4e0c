# @package _global_
# LinnOS: when a read arrives, can a model tell that it will be slow?
defaults:
  - override /model: linnos

experiment:
  name: linnos_predict
  script: lakeml.experiments.linnos_predict
  bundled_trace: blockio-6.12

seeds: 5

model:
  max_epochs: 30

predict:
  policies: [linnos, linnos+1, linnos+2, heimdall, queue-threshold, lakeml]
  label: percentile
  percentile: 90
  shuffled: false
  device: null
  max_reads: 100000
