# @package _global_
# Can a small network predict that the load balancer moves a cache-hot task?
defaults:
  - /ab
  - override /probe: sched
  - override /task: forced_now

experiment:
  name: forced_migrations
  script: lakeml.experiments.forced_migrations
  uses: [task, trace, test_trace, init, model, quantize, seed, seeds, forced.shuffled_batch_size,
    forced.history]
  uses_with_kernel: [probe, workload, tuning, forced, ab]

forced:
  # The workloads to record and to run live, unless `workload=` names one.
  workloads: [hackbench, zstd, sqlite, primesieve, spin-sleep]
  seconds: null # The length of each run, in seconds. If null: the workload's own.
  ab: true # Whether to end with an A/B test of the hook.
  shuffled_batch_size: 32 # The batch size under the thesis's protocol, which leaves few rows.
  # For `task=forced_later`: the workload that is also recorded without any tuning, or null for none.
  stock_workload: spin-sleep
  # For `task=forced_later`: history features that the network and the rules get beside the task's
  # features, or null for none. They can read the probe's `fields`, but not its `returned` ones.
  history:
    task_calls: min(pid.count(), 64)
    task_calls_per_s: pid.rate(half_life=100ms)
    task_since_migration_ns: pid.since(task_nr_migrations != pid.last(task_nr_migrations))
    task_since_failure_ns: pid.since(extra_fails)
    task_failure_share: pid.average(extra_fails)
    src_calls_per_s: src_cpu.rate(half_life=20ms)
    src_mean_running: src_cpu.average(src_rq_nr_running, weight=0.1)
    dst_since_call_ns: dst_cpu.since()
    dst_failures_per_s: dst_cpu.rate(extra_fails, half_life=50ms)
    dst_mean_imbalance: dst_cpu.average(imbalance)
