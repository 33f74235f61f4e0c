# @package _global_
# LAKE: what does it cost to reach the worker?
defaults:
  - /worker

experiment:
  name: channels
  script: lakeml.experiments.channels

channels:
  names: [ring, device, signal, netlink]
  calls: null # in a sample: 2,000, or 50 under emulation
  samples: 9
