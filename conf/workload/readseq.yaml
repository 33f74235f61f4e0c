name: readseq
script: lakeml.subsystems.readahead.workloads.collected
