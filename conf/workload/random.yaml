# Uniformly random reads of 4 to 32 KiB, in which a prefetcher has nothing to learn.
name: random
script: lakeml.subsystems.readahead.prefetch.programs.collected
