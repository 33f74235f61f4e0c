# LAKE's generated Azure trace.
name: azure
seconds: 10
script: lakeml.subsystems.blockio.workloads.generated
