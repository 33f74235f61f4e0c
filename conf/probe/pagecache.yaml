# @package _global_
# The page cache's adds, reads, faults and dirtyings.
defaults:
  - /pagecache

probe:
  name: pagecache
  script: lakeml.subsystems.readahead.probe.source
  buffer_mib: 64
