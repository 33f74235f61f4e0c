# RocksDB's db_bench: readrandom, with mmap reads.
name: readrandom
script: lakeml.subsystems.readahead.workloads.collected
