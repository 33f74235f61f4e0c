# @package _global_
worker:
  device: auto # CUDA where there is a GPU; or cpu, cuda:1
  channel: ring # or netlink, which without a kernel is a socket
  poll_us: 50
  region_mib: 128
  cpus: [] # without a GPU, the last one
  torch: true
