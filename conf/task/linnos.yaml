# Predict the slow reads of a block trace from LinnOS's 31 digits.
defaults:
  - override /model@_global_.model: linnos

name: linnos
derive: lakeml.subsystems.blockio.reads.derive
options: {label: percentile, percentile: 90, device: null, max_reads: 100000}
label: slow
time: submit_ns
validation_share: 0.14
test_share: 0.3
features: [
  pending0_100s, pending0_10s, pending0_1s, pending1_100s, pending1_10s, pending1_1s, pending2_100s,
  pending2_10s, pending2_1s, pending3_100s, pending3_10s, pending3_1s, pending4_100s, pending4_10s,
  pending4_1s, latency0_1000s, latency0_100s, latency0_10s, latency0_1s, latency1_1000s,
  latency1_100s, latency1_10s, latency1_1s, latency2_1000s, latency2_100s, latency2_10s,
  latency2_1s, latency3_1000s, latency3_100s, latency3_10s, latency3_1s
]
