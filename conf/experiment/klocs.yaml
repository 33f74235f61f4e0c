# @package _global_
# KLOCs: does it pay to tier kernel objects by file and socket?
defaults:
  - override /target: none
  - override /probe: kobjects
  - override /model: klocs

experiment:
  name: klocs
  script: lakeml.experiments.klocs
  uses: [seed, seeds, trace, model, quantize, klocs.workloads, klocs.fast_share, klocs.fast_sweep,
    klocs.ratio, klocs.ratio_sweep, klocs.slow_gb_per_s, klocs.inference_ns, klocs.tick_ms,
    klocs.cold_ticks, klocs.scan_ms, klocs.pages_per_second]
  uses_with_kernel: [klocs.fast_node, klocs.slow_node, kobjects, probe, tuning]

seeds: 3

guest:
  slow_mib: 512

klocs:
  workloads: [rocksdb, redis, fileserver] # The workloads to train on and to compare the policies on.
  fast_share: 0.5 # The size of the fast tier, as a share of the run's peak footprint.
  fast_sweep: [0.125, 0.25, 1] # Further values of `fast_share` to simulate.
  ratio: 4 # The fast tier's bandwidth divided by the slow tier's.
  ratio_sweep: [2, 8] # Further values of `ratio` to simulate.
  slow_gb_per_s: 7.5 # The slow tier's bandwidth in GB/s, which sets what an inference costs.
  # The time that is charged per inference, in ns. If null, each model's time is measured.
  inference_ns: null
  tick_ms: 100 # The length of a tick, which is the time between migration rounds, in ms.
  cold_ticks: 10 # The number of ticks without use after which a knode is cold.
  scan_ms: 2000 # The time between scans for hot pages on the paper's kernel, in ms.
  pages_per_second: 25600 # The most pages to migrate per second.
  fast_node: 0 # The NUMA node of the fast tier in live runs.
  slow_node: 1 # The NUMA node of the slow tier in live runs.
