# The disks of the block workloads and of experiment=linnos.
disk:
  paths: [] # stand-in disks if empty
  write: false # true lets a workload destroy the data on those paths
  slowdown: null # 1, or 100 for stand-ins under emulation
  rerate: 1.0
  only: [] # the devices that probe=blockio keeps, such as nvme0n1; all if empty
