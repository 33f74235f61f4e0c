# fio reads every fourth page of a file, through the page cache.
name: fio-strided
script: lakeml.subsystems.readahead.workloads.collected
