name: updaterandom
script: lakeml.subsystems.readahead.workloads.collected
