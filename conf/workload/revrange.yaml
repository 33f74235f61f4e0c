# RocksDB's db_bench: seekrandom reads 10 keys backward from each seek, through mmap.
name: revrange
script: lakeml.subsystems.readahead.workloads.collected
