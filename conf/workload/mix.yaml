# fio scans one mapped file, and reads another at random.
name: mix
script: lakeml.subsystems.readahead.workloads.collected
