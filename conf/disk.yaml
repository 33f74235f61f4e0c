# The disks of the block workloads and of experiment=linnos.
disk:
  # Block devices or files: one, or three for `experiment=linnos`. If empty, stand-in disks.
  paths: []
  write: false # `true` lets a workload destroy the data on those paths.
  # The factor by which requests and stand-in disks are slowed. If null: 100 for stand-in disks
  # under emulation, and otherwise 1.
  slowdown: null
  rerate: 1.0 # The factor on the rate of generated and replayed requests.
  only: [] # The devices that `probe=blockio` keeps, such as `nvme0n1`. If empty, all.
