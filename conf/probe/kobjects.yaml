# @package _global_
# Records the allocation, use and freeing of cached pages, inodes, socket buffers and the like.
defaults:
  - /kobjects

probe:
  name: kobjects
  script: lakeml.subsystems.klocs.probe.source
  buffer_mib: 64
