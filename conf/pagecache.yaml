# The files of the readahead workloads, and the filters of probe=pagecache.
pagecache:
  folder: null # a new file system on a stand-in disk if null
  filesystem: ext4
  data_mib: 64
  cache_mib: 8
  operations: 2000
  readahead_kib: null # the device's own if null
  engine: psync
  devices: [] # every file system on a block device if empty
  processes: []
  events: [read, fault, dirty, add, readahead]
