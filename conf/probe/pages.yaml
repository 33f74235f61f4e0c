# @package _global_
# A process's page accesses, by accessed bits or by faults.
probe:
  name: pages
  script: lakeml.subsystems.tiering.probe.source

pages:
  method: bits # or faults
  process: null # a name or an id; the program of workload.command if null
  scan_ms: 50
