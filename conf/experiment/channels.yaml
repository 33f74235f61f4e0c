# @package _global_
defaults:
  - /worker

experiment:
  name: channels
  script: lakeml.experiments.channels

channels:
  names: [ring, device, signal, netlink]
  calls: null # in a sample: 2,000, or 50 under emulation
  samples: 9
