# RocksDB's db_bench writes and reads many small files.
name: rocksdb
script: lakeml.subsystems.klocs.workloads.collected
