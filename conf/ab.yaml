# An A/B test: one job runs with a hook off, in shadow and enforcing.
ab:
  model: null # For `experiment=ab`: the model file to test.
  slots: [] # For `experiment=ab`, in place of a file: slots that hold their models, with their hooks off.
  # The folder of the kernel module that has the hook. If null: `kmod/` in the project whose conf
  # folder defines the probe. `none` loads no module.
  module: null
  # A .bpf.c file that declares the model's slot. It is attached for each timed run, and each round
  # also has a run without it. If null, the slot's program must be running already.
  bpf: null
  rounds: 6 # The number of rounds. Each makes one timed run in each mode.
  seconds: 2 # The least length of a timed run, in seconds. The job is repeated to fill it.
  guard: true # Whether the mode enforce has the default guard.
  # Metrics to read from the job's standard output, by name. The first is the main result. Each has
  # either `regex`, whose one group is the number, or `json`, a path such as `jobs/0/read/iops`.
  # It may have a `unit`, and `higher_is_better`.
  metrics: {}
  # By workload: further such metrics, which are left out if the job does not print them.
  workload_metrics:
    files:
      throughput: { regex: '^throughput: (\d+)', unit: kB/s, higher_is_better: true }
    hackbench:
      hackbench_time: { regex: '^Time: (\S+)', unit: s, higher_is_better: false }
    spin-sleep:
      hackbench_time: { regex: '^Time: (\S+)', unit: s, higher_is_better: false }
  # By hooked function: metrics that count the calls of another kernel function.
  counts:
    can_migrate_task: { migrations: migrate_task_rq_fair }
