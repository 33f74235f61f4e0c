# RocksDB's db_bench: readrandomwriterandom, with mmap reads.
name: readrandomwriterandom
script: lakeml.subsystems.readahead.workloads.collected
