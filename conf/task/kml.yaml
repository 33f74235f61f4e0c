# Which of four db_bench workloads a window is from. The trace is `lakeml import --format kml`'s.
defaults:
  - override /model@_global_.model: kml

name: kml
features: [events, index_variance, index_sample_variance, mean_step, readahead]
label: label
