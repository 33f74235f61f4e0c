# RocksDB's db_bench: readseq, with mmap reads.
name: readseq
script: lakeml.subsystems.readahead.workloads.collected
