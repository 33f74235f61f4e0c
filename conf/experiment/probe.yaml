# @package _global_
# Can a model predict the label of any probe? Add probe=NAME or probe=FILE.yaml.
defaults:
  - override /task: probe
  - override /model: general

experiment:
  name: probe
  script: lakeml.experiments.probe
  uses: [probe, task, trace, model, quantize, seed, seeds]
  uses_with_kernel: [workload, tuning]
