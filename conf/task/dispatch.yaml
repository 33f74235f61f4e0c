# Whether a λ request should go to the device. experiment=sbpf writes such a trace.
defaults:
  - override /model@_global_.model: dispatch

name: dispatch
features: [host_io, host_compute, device_io, device_compute, margin, cached, is_write, in_flight,
  cores]
label: device_wins
time: scenario
