name: fio-strided
script: lakeml.subsystems.readahead.workloads.collected
