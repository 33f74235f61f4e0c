name: mixgraph
script: lakeml.subsystems.readahead.workloads.collected
