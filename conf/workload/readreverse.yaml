name: readreverse
script: lakeml.subsystems.readahead.workloads.collected
