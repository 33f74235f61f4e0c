# The filter of probe=kobjects, and the settings of its workloads.
kobjects:
  # The processes to record, with their descendants, by name or id. If empty, the workload's.
  processes: []
  scan_ms: 1000 # An application page's first write is recorded once in this many ms.
  # The workloads run in a new folder inside this one. If null, they get a new file system on a
  # stand-in disk.
  folder: null
  scale: 1 # A factor for the amount of the workloads' data.
  port: 7380 # The TCP port on which Redis listens, on the loopback interface.
