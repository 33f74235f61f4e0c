# @package _global_
# Each thread's system calls, counted in windows.
probe:
  name: syscalls
  script: lakeml.subsystems.lake.probe.source

syscalls:
  window: 256 # calls to a row
  prefixes: [] # of the names of the processes to record; all if empty
