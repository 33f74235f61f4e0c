# @package _global_
# Learned prefetching: does a model leave fewer reads waiting than any rule, for the same bytes?
defaults:
  - /pagecache
  - override /target: none
  - override /model: prefetch
  - override /quantize: int16

experiment:
  name: prefetch
  script: lakeml.experiments.prefetch
  uses: [seed, seeds, trace, workload, model, quantize, prefetch]
  uses_with_kernel: [pagecache.folder, pagecache.filesystem]

prefetch:
  # The programs to compare the policies on. `workload=NAME` chooses a single one.
  workloads: [sqlite-reports, startups, random]
  # Block traces or page-cache recordings to compare them on instead. `trace=FILE` gives just one.
  traces: []
  # The policies to compare. `default` always runs, and `best-rule` runs whenever `lakeml` does. A
  # live run leaves out `mithril` and `oracle`.
  policies: [none, default, sequential, successor, mithril, confidence, lakeml, best-rule,
    pretrained, oracle]
  cache_share: 0.1 # The cache's size, as a share of the pages that a workload touches.
  budget: 1.25 # The bytes that a tuned policy may read, as a multiple of those of `none`.
  samples: 100000 # The most candidates that each of the two rounds of training adds.
  # Whether to add the policy `across`, whose model is trained on the other workloads only, and to
  # save a model of them all as `models/general.safetensors`.
  across: false
  # The pause before each read, in µs. If null: the trace's own, or 100 without exact times.
  think_us: null
  request_us: 100 # The simulated latency of a device request, in µs.
  byte_ns: 2 # The simulated time to transfer one byte, in ns.
  wake_us: 20 # The simulated delay from a read until its prefetches are submitted, in µs.
  inference_us: 0.5 # What the simulator adds to that delay for each inference, in µs.
