# LAKE's generated Cosmos trace.
name: cosmos
seconds: 10
script: lakeml.subsystems.blockio.workloads.generated
