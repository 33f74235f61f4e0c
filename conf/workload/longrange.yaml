# RocksDB's db_bench: seekrandom reads 100 keys after each seek, through mmap.
name: longrange
script: lakeml.subsystems.readahead.workloads.collected
