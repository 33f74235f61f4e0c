# @package _global_
probe:
  name: pages
  script: lakeml.subsystems.tiering.probe.source

pages:
  method: bits # or faults
  process: null # a name or an id; the program of workload.command if null
  scan_ms: 50
