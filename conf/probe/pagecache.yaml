# @package _global_
# Records reads, page faults and writes in the page cache, and the pages that enter it.
defaults:
  - /pagecache

probe:
  name: pagecache
  script: lakeml.subsystems.readahead.probe.source
  buffer_mib: 64
