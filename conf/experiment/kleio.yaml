# @package _global_
# Kleio and SOL: does learning place pages better in tiered memory?
defaults:
  - /worker
  - override /target: none
  - override /probe: pages
  - override /workload: hotset
  - override /model: page_forest
  - override /quantize: int16

experiment:
  name: kleio
  script: lakeml.experiments.kleio
  bundled_trace: memory-graph
  uses: [seed, seeds, trace, epochs, tiers, model, model.device, quantize, worker]
  uses_with_kernel: [probe, workload, tuning, pages, hotset]

seeds: 5
epochs: 200 # The number of epochs to cut a memory trace into.

guest:
  slow_mib: 512

tiers:
  epochs: ${epochs} # The same as `epochs`.
  train_share: 0.7 # The share of the epochs that policies learn from. The rest are scored.
  fast_share: 0.2 # The size of the fast tier, as a share of the pages that the trace touches.
  fast_sweep: [0.05, 0.1, 0.4] # Further sizes of the fast tier to simulate.
  # The policies to compare. `history`, `best-rule`, `clairvoyant` and `oracle` always run.
  policies:
    [first-touch, lru, history, history-neighbours, history-recurring, moving-average, sol, kleio, best-rule, lakeml]
  custom: {} # Your own policies by name, such as `+tiers.custom.mine=mine.py:Mine`.
  learned_pages: 100 # The number of pages that get an LSTM in `kleio`.
  learned_sweep: [10, 30, 200] # Further numbers of such pages to simulate.
  # The hidden units of each LSTM. The paper's 256 take about 250 times the arithmetic.
  lstm_width: 16
  # Where the trained LSTMs run: `here`, or in the `worker`, through the target's kernel if any.
  lstm_on: here
  paper_protocol: true # Whether to run `history-paper`, `kleio-paper` and `kleio-coeus` too.
  # Whether policies may promote pages before their first use, which the module cannot do.
  promote_untouched: false
  # The predicted accesses per epoch below which no page is promoted, whatever the horizon.
  min_count: 0.1
  fast_ns: 50 # The cost of an access to the fast tier, in ns.
  slow_ns: 150 # The cost of an access to the slow tier, in ns.
  migration_ns: 1000 # The cost of moving one page, in ns.
  epoch_ns: 3000 # The fixed cost of an epoch, in ns.
  scan_ns: 0 # The cost of SOL's scan of one batch, in ns.
  # The cost of one inference, in ns. If null, that of `lakeml` is measured on this machine.
  inference_ns: null
  warm_up_seconds: 16 # The time for which a live workload runs before it is measured, in seconds.
  live_seconds: 14 # The measured length of each live run, in seconds.
  pages_per_second: 8192 # The limit on page migrations in a live run.
