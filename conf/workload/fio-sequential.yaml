# fio reads every page of a file, through the page cache.
name: fio-sequential
script: lakeml.subsystems.readahead.workloads.collected
