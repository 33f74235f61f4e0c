# Files are read, appended to and replaced, some far more often than others.
name: fileserver
script: lakeml.subsystems.klocs.workloads.collected
