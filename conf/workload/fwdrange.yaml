# RocksDB's db_bench: seekrandom reads 10 keys after each seek, through mmap.
name: fwdrange
script: lakeml.subsystems.readahead.workloads.collected
