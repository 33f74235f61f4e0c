# @package _global_
defaults:
  - /disk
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
