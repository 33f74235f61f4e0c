# @package _global_
# The life of cached pages, inodes, socket buffers and the like, each tied to its file or socket.
defaults:
  - /kobjects

probe:
  name: kobjects
  script: lakeml.subsystems.klocs.probe.source
  buffer_mib: 64
