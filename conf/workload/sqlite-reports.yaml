# SQLite answers recurring and ad-hoc reports on a shop's database, through indexes and joins.
name: sqlite-reports
script: lakeml.subsystems.readahead.prefetch.programs.collected
