# @package _global_
# Ordinary programs and harmless odd ones, named ok-* and odd-*.
workload:
  name: programs
  script: lakeml.subsystems.lake.programs.prepared

programs:
  rounds: 6 # Times that each of the 21 programs runs.
