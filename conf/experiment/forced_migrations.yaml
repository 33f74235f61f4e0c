# @package _global_
# Can a small network predict that the load balancer moves a cache-hot task?
defaults:
  - /ab
  - override /probe: sched
  - override /task: forced_now

experiment:
  name: forced_migrations
  script: lakeml.experiments.forced_migrations
  uses: [task, trace, test_trace, init, model, quantize, seed, seeds, forced.shuffled_batch_size]
  uses_with_kernel: [probe, workload, tuning, forced, ab]

forced:
  # The workloads to record and to run live, unless `workload=` names one.
  workloads: [hackbench, zstd, sqlite, primesieve, spin-sleep]
  seconds: null # The length of each run, in seconds. If null: the workload's own.
  ab: true # Whether to end with an A/B test of the hook.
  shuffled_batch_size: 32 # The batch size under the thesis's protocol, which leaves few rows.
