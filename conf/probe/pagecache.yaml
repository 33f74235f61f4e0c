# @package _global_
defaults:
  - /pagecache

probe:
  name: pagecache
  script: lakeml.subsystems.readahead.probe.source
  buffer_mib: 64
