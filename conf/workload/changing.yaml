# One db_bench: random reads, a scan, random reads.
name: changing
script: lakeml.subsystems.readahead.workloads.collected
