# For experiment=linnos: LAKE's Azure, Bing-I and Cosmos, one on each of three drives.
name: mixed
seconds: 10
script: lakeml.subsystems.blockio.workloads.generated
