# @package _global_
workload:
  name: programs
  script: lakeml.subsystems.lake.programs.prepared

programs:
  rounds: 6
