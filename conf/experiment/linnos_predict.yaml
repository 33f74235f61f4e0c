# @package _global_
# LinnOS: when a read arrives, can a model predict that it will be slow?
defaults:
  - override /model: linnos

experiment:
  name: linnos_predict
  script: lakeml.experiments.linnos_predict
  bundled_trace: blockio-6.12
  # The networks keep their published shapes, and the policy lakeml is a forest.
  uses: [seed, seeds, trace, predict, quantize, model.max_epochs]

seeds: 5

model:
  max_epochs: 30

predict:
  # The predictors to compare. `lakeml` brings `best-rule` with it.
  policies: [linnos, linnos+1, linnos+2, heimdall, queue-threshold, lakeml]
  # Which reads are slow. `percentile`: those above that percentile of latency. `knee`: those at or
  # above LinnOS's inflection point. `periods`: those in one of Heimdall's slow periods.
  label: percentile
  percentile: 90 # For the label `percentile`: the percentile of latency, from 0 to 100.
  shuffled: false # Whether to also score the original's shuffled split, as `POLICY-shuffled`.
  # The one device to use. If null, all devices share a model and a threshold, but not a history.
  device: null
  # The most reads to use, as a random sample. Their features still come from every request.
  max_reads: 100000
