# @package _global_
# Does a CPU scheduler that predicts each task's next run cut a server's tail latency?
defaults:
  - override /task: decisions
  - override /model: next_run

experiment:
  name: sched_ext
  script: lakeml.experiments.sched_ext
  uses: [sched_ext, trace, model, quantize, seed, seeds]

seeds: 6

guest:
  kernel: latest
  cpus: 2

sched_ext:
  policies: [default, fifo, moving-average, lakeml] # The schedulers to compare.
  seconds: 8 # The length of each measurement, after a second of warm-up.
  record_seconds: 20 # The length of the recording that the model and the rule learn from.
  requests_per_second: 200 # The mean rate of the requests to Redis.
  # The batch jobs: shell commands that work through an endless standard input.
  jobs: [gzip -6, xz -0 -T1, zstd -12 --single-thread --zstd=wlog=17, gzip -9]
  jobs_per_cpu: 2 # The number of jobs for each CPU. They are taken from `jobs` in turn.
