# @package _global_
# A process's page accesses, by accessed bits or by faults.
probe:
  name: pages
  script: lakeml.subsystems.tiering.probe.source

pages:
  method: bits # `bits` scans the accessed bits, and `faults` records page faults.
  # The name or id of the process to record. If null, it is the program of `workload.command`.
  process: null
  scan_ms: 50 # The time between scans, in ms.
