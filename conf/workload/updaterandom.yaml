# RocksDB's db_bench: updaterandom, with mmap reads.
name: updaterandom
script: lakeml.subsystems.readahead.workloads.collected
