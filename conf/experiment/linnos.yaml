# @package _global_
# LinnOS: does a model route and hedge reads better than a rule?
defaults:
  - /disk
  - /worker
  - override /model: read_latency
  - override /target: none

experiment:
  name: linnos
  script: lakeml.experiments.linnos
  # model.* configures the policy lakeml. The papers' networks keep their published shapes.
  uses: [
    seed, seeds, trace, workload, loop, disk.rerate, offload, quantize, model.hidden,
    model.activation, model.log_features, model.scaling, model.loss, model.weight_decay,
    model.learning_rate, model.batch_size, model.patience, model.headroom, model.device,
    model.tensorboard
  ]
  uses_with_kernel: [disk.paths, disk.write, disk.slowdown, worker]

seeds: 5

loop:
  # The policies to compare. `baseline` always runs, and `lakeml-classifier` only if it is listed.
  policies: [
    baseline, random, hedge, least-pending, linnos, linnos+1, linnos+2, best-rule, lakeml,
    clairvoyant, oracle
  ]
  # The length of a replay, in seconds. If null: `workload.seconds`, or all of a trace.
  seconds: null
  rows: 16000 # The most reads per drive to learn from. They are evenly spaced.
  # Every network's number of epochs over that many rows. Fewer rows get more epochs, up to 30.
  epochs: 4
  # The simulated time per inference of any model, in ns. If null, each model's time is measured.
  inference_ns: null
  # The speed at which a read that may be hedged is copied from its private pages, in MB/s. The
  # simulator charges that time, and hedging delays are fitted with it.
  copy_mbps: 10000
  # `mirrored`: a write goes to all three drives, as in the module, and a third of the writes is
  # replayed. `home`: every write goes only to its home drive, as in LAKE. That needs the simulator.
  writes: mirrored

# On a kernel: where each replica's inference runs. Times are multiplied by disk.slowdown.
offload:
  # `engine` (in the kernel), `worker` (in user space), `auto` (by batch size and load) or `none`.
  policy: engine
  threshold: 0 # For `auto`: the smallest batch for the worker, in rows. With 0 it is measured.
  busy_percent: 25 # `auto` avoids the worker while others use this much of its device, in %.
  batch: 32 # The most rows in a batch.
  wait_us: 100 # The longest time that a row waits for its batch to fill, in µs.
  deadline_us: 100000 # The longest time that a call to the worker may take, in µs.
  # The number of decisions over which latency is compared with the model and without it. The model
  # is used only while it helps. With 0 it is always used.
  window: 0
  period: 16 # One window in this many tries the choice that is not in use.
