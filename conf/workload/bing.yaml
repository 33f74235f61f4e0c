# LAKE's generated Bing-I trace.
name: bing
seconds: 10
script: lakeml.subsystems.blockio.workloads.generated
