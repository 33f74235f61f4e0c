# RocksDB's db_bench: mixgraph, with mmap reads.
name: mixgraph
script: lakeml.subsystems.readahead.workloads.collected
