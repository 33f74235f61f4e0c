# RocksDB's db_bench: readreverse, with mmap reads.
name: readreverse
script: lakeml.subsystems.readahead.workloads.collected
