# @package _global_
worker:
  device: auto # PyTorch's device: cpu, cuda, cuda:N, or auto for CUDA where there is a GPU.
  # How calls reach the worker: ring (shared memory), signal (the ring, with a signal to wake the
  # worker) or netlink (without a kernel, a socket).
  channel: ring
  poll_us: 50 # How long each side polls for a message before it sleeps, in µs.
  region_mib: 128 # The size of the memory that the caller and the worker share, in MiB.
  cpus: [] # The CPUs that the worker runs on. Empty means the last one, or with a GPU all.
  torch: true # Whether to load PyTorch. Without it, only AES-GCM and the CUDA calls are served.
