# @package _global_
# λ-IO: when does it pay to compute where a file's data is?
defaults:
  - override /target: none
  - override /task: dispatch
  - override /model: dispatch

experiment:
  name: sbpf
  script: lakeml.experiments.sbpf

sbpf:
  applications: [stats64, stats32, knn, grep, bitmap] # the first is the one that is swept
  parts: [modes, pairs, sweeps, checks, tpch]
  data_mib: null # 16,384 as in the paper; 25 with a kernel
  buffer_kib: null # 8,192 as in the paper; 128 with a kernel
  threads: 8
  period: 200
  length: 5
  drive:
    media_gbps: 3.52
    link_gbps: 3.22
    speed: 0.34
    cores: 4
  host_cores: 8
  cache_share: 0.875
  sample_mib: 64
  scenarios: 2000
  folder: null
  slowdown: null # of the bandwidths, with a kernel: 100 under emulation, and else 1
