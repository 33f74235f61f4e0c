# @package _global_
# MLLB: can a small network imitate can_migrate_task?
defaults:
  - override /probe: sched
  - override /workload: spin-sleep
  - override /task: mllb
  - override /model: mllb

experiment:
  name: mllb
  script: lakeml.experiments.mllb
  bundled_trace: sched-6.12
  uses: [task, trace, init, model, quantize, seed, seeds]
  uses_with_kernel: [probe, workload, tuning]
