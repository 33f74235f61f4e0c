# @package _global_
# Each thread's system calls, counted in windows.
probe:
  name: syscalls
  script: lakeml.subsystems.lake.probe.source

syscalls:
  window: 256 # System calls of one thread that make a row.
  prefixes: [] # Record only threads whose names start with one of these. Empty means all threads.
