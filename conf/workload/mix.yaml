name: mix
script: lakeml.subsystems.readahead.workloads.collected
