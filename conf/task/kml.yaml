# Predicts which of four db_bench workloads a window is from, in a trace of `lakeml import --format kml`.
defaults:
  - override /model@_global_.model: kml

name: kml
features: [events, index_variance, index_sample_variance, mean_step, readahead]
label: label
