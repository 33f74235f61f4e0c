# Eight Python tools start up in random order, from four copies of the library.
name: startups
script: lakeml.subsystems.readahead.prefetch.programs.collected
