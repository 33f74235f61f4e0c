name: fio-random
script: lakeml.subsystems.readahead.workloads.collected
