# The files of the readahead workloads, and the filters of probe=pagecache.
pagecache:
  # The workloads run in a new folder inside this one, which is removed afterwards. If null, they
  # get a new file system on a stand-in disk.
  folder: null
  filesystem: ext4 # The stand-in disk's file system: `ext4`, or `xfs`, which needs xfsprogs.
  data_mib: 64 # The size of the database, or of each of fio's files, in MiB.
  cache_mib: 8 # The limit on a workload's page cache, in MiB.
  operations: 2000 # The number of operations of a random workload. A scan reads all the data.
  readahead_kib: null # The device's readahead during a run, in KiB. If null, it is left as it is.
  engine: psync # How the three `fio-` workloads read: `psync` or `mmap`.
  # Up to 64 file systems to record, each as a device, a path on it, or `'"8:1"'`. If empty, all
  # that are on a block device.
  devices: []
  processes: [] # Up to 64 processes to record, with their threads, by name or id. If empty, all.
  events: [read, fault, dirty, add, readahead] # The events to record.
