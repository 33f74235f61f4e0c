# @package _global_
# KML: does a model that picks the readahead save the device any work?
defaults:
  - /pagecache
  - override /target: none
  - override /model: kml

experiment:
  name: kml
  script: lakeml.experiments.kml
  uses: [seed, seeds, trace, workload, model, quantize, kml, pagecache.cache_mib,
    pagecache.readahead_kib, pagecache.data_mib, pagecache.operations, pagecache.engine]
  uses_with_kernel: [pagecache.folder, pagecache.filesystem]

# These train the network of the policy kml. There are only a few hundred windows, so an epoch is
# short. With the cross-entropy loss, a few confident errors would stop the training too early.
model:
  loss: hinge
  balanced: true
  learning_rate: 0.04
  batch_size: 256
  max_epochs: 500
  patience: 150

kml:
  # The workloads to compare the policies on. `workload=NAME` chooses a single one.
  workloads: [readrandom, readrandomwriterandom, readseq, readreverse, updaterandom, mixgraph,
    fwdrange, revrange, longrange, sqlite-oltp, fio-sequential, fio-strided, fio-random, mix,
    changing]
  # The policies to compare. `default` always runs, and `best-rule` runs whenever `lakeml` does.
  policies: [default, best-fixed, threshold, kml, kml-tree, jumps, lakeml, best-rule, hindsight,
    advised, lakeml-advised]
  # The readahead sizes that every policy chooses from, in KiB.
  sizes_kib: [4, 8, 16, 32, 64, 128, 256, 512, 1024]
  # The number of generated access patterns that lakeml is trained on. A quarter as many again
  # validate it and tune the rules.
  patterns: 400
  # The length of a feature window, in ms. If null: 200 under emulation, and otherwise 20. KML's
  # 1,000 suits runs that are fifty times the default size.
  window_ms: null
  request_us: 100 # The modelled cost of one device request, in µs.
  byte_ns: 2 # The modelled cost of reading one byte, in ns.
  inference_us: 2 # The time that the simulator charges for each inference, in µs.
  folds: 5 # The number of cross-validation folds, for a trace of labelled windows.
  linux: "6.12" # The kernel whose rule for page faults the simulator follows: 6.12 or 7.3.
