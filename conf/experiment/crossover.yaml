# @package _global_
# LAKE: from which model size and batch does the worker pay?
defaults:
  - /worker
  - override /target: none

experiment:
  name: crossover
  script: lakeml.experiments.crossover

seeds: 1

crossover:
  applications: [mllb, kml, linnos, linnos+1, linnos+2, wide512, wide1024, wide2048, kleio, knn, aes-gcm]
  features: [1, 4, 16, 64, 256, 1024] # of knn's sweep; the other runs have 64
  # Each of these is smaller under emulation.
  max_batch: null # 1,024
  references: null # 16,384
  queries: null # 256, in the sweep; the paper has 4,096
  samples: null # 21
