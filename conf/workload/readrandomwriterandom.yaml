name: readrandomwriterandom
script: lakeml.subsystems.readahead.workloads.collected
