# fio reads 4 KiB at random, through the page cache.
name: fio-random
script: lakeml.subsystems.readahead.workloads.collected
