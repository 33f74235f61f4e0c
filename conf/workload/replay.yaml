# The requests of a block trace, each when it is due: workload=replay trace=T.parquet
name: replay
script: lakeml.subsystems.blockio.workloads.recorded
