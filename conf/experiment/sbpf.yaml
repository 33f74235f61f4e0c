# @package _global_
# λ-IO: when is it faster to run a program on the drive than on the host?
defaults:
  - override /target: none
  - override /task: dispatch
  - override /model: dispatch

experiment:
  name: sbpf
  script: lakeml.experiments.sbpf
  uses: [seed, seeds, task, model, quantize, sbpf]

sbpf:
  # The applications to run. The sweeps use the first one.
  applications: [stats64, stats32, knn, grep, bitmap]
  # The parts to run: every policy on each application (modes), two applications at once (pairs),
  # parameter sweeps (sweeps), the cost of the safety checks (checks), and TPC-H query 6 (tpch).
  parts: [modes, pairs, sweeps, checks, tpch]
  data_mib: null # the size of each file, in MiB; null is the paper's 16,384, or 25 with a kernel
  buffer_kib: null # the size of a request, in KiB; null is the paper's 8,192, or 128 with a kernel
  threads: 8 # the threads that issue requests; the two applications of a pair get half each
  period: 200 # the dispatcher profiles both sides again after this many requests
  length: 5 # the requests that the dispatcher times on each side in each period
  drive:
    media_gbps: 3.52 # the bandwidth of the drive's storage media, in GB/s
    link_gbps: 3.22 # the bandwidth of the link between the drive and the host, in GB/s
    speed: 0.34 # the speed of one of the drive's cores, as a fraction of a host core's
    cores: 4 # the number of cores in the drive
  host_cores: 8 # the number of cores in the simulated host; only for target=none
  cache_share: 0.875 # the size of the simulated page cache, as a fraction of data_mib; only for target=none
  sample_mib: 64 # the data on which CPU times are measured for the simulator, in MiB; only for target=none
  scenarios: 2000 # the number of random scenarios to simulate for training the learned dispatcher
  # The folder for the applications' files, which must allow direct I/O.
  # With null, a kernel uses a stand-in disk, and target=none uses lakeml's cache folder.
  folder: null
  # With a kernel, the drive's bandwidths are divided by this factor.
  # null is 100 for a stand-in disk under CPU emulation, and otherwise 1.
  slowdown: null
