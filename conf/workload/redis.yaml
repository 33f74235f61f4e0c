# Redis over loopback: three sets to a get, with checkpoints.
name: redis
script: lakeml.subsystems.klocs.workloads.collected
