# @package _global_
# LAKE: what does it cost to reach the worker?
defaults:
  - /worker

experiment:
  name: channels
  script: lakeml.experiments.channels
  uses: [seed, seeds, channels, worker.poll_us, worker.region_mib, worker.cpus]

channels:
  # The channels to time. `device` is the ring with a reader that sleeps at once. Between two
  # processes, a pipe stands in for `device` and a socket for `netlink`.
  names: [ring, device, signal, netlink]
  calls: null # Pings in each sample. null means 2,000, or 50 under emulation.
  samples: 9 # Samples of which the median is taken.
