# For experiment=linnos: mixed, at the higher rates that LAKE calls 3x.
name: mixed3x
seconds: 10
script: lakeml.subsystems.blockio.workloads.generated
