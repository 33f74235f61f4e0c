# @package _global_
# LAKE: from which model size and batch size is the worker faster than the kernel's engine?
defaults:
  - /worker
  - override /target: none

experiment:
  name: crossover
  script: lakeml.experiments.crossover
  uses: [seed, seeds, crossover, worker]

seeds: 1

crossover:
  # What is timed. The models have their papers' shapes. `wideN` is LinnOS+2 with N units in each
  # layer, up to 2,800.
  applications: [mllb, kml, linnos, linnos+1, linnos+2, wide512, wide1024, wide2048, kleio, knn, aes-gcm]
  features: [1, 4, 16, 64, 256, 1024] # Feature counts of the sweep of `knn`, which otherwise has 64.
  max_batch: null # The largest batch size. null means 1,024, or 16 under emulation.
  references: null # Rows among which `knn` searches. null means 16,384, or 256 under emulation.
  # The batch size in the sweep of `knn`. null means 256, or 16 under emulation; the paper has 4,096.
  queries: null
  samples: null # Samples of which the median is taken. null means 21, or 1 under emulation.
  # `auto` avoids the worker while others use this percentage of its device. With 101 it never
  # does, like the policy `worker` with which it is compared.
  busy_percent: 101
