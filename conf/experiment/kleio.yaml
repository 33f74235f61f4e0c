# @package _global_
# Kleio and SOL: what does learning earn in placing pages in tiers?
defaults:
  - /worker
  - override /target: none
  - override /probe: pages
  - override /workload: hotset

experiment:
  name: kleio
  script: lakeml.experiments.kleio
  bundled_trace: memory-graph

seeds: 5
epochs: 200

guest:
  slow_mib: 512

tiers:
  epochs: ${epochs}
  train_share: 0.7
  fast_share: 0.2
  fast_sweep: [0.05, 0.1, 0.4]
  policies: [first-touch, lru, history, moving-average, sol, kleio, lakeml, oracle]
  custom: {} # such as +tiers.custom.mine=mine.py:Mine
  learned_pages: 100
  learned_sweep: [10, 30, 200]
  lstm_width: 16
  lstm_on: here # or worker
  paper_protocol: true
  min_count: 0.1
  fast_ns: 50
  slow_ns: 150
  migration_ns: 1000
  epoch_ns: 3000
  scan_ns: 0
  live_seconds: 12
  pages_per_second: 8192
