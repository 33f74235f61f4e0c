# Predict whether a λ call is faster on the device than on the host.
# experiment=sbpf writes a trace for this task, scenarios.parquet.
defaults:
  - override /model@_global_.model: dispatch

name: dispatch
features: [host_io, host_compute, device_io, device_compute, margin, cached, is_write, in_flight,
  cores]
label: device_wins
time: scenario
