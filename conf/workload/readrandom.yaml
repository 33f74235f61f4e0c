name: readrandom
script: lakeml.subsystems.readahead.workloads.collected
