# SQLite looks up single rows and ranges of 100 rows in a mapped database.
name: sqlite-oltp
script: lakeml.subsystems.readahead.workloads.collected
