name: changing
script: lakeml.subsystems.readahead.workloads.collected
