name: fio-sequential
script: lakeml.subsystems.readahead.workloads.collected
