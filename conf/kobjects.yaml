# The filter of probe=kobjects, and the size of its workloads.
kobjects:
  processes: [] # names or ids; the workload's if empty
  scan_ms: 1000
  folder: null # a new file system on a stand-in disk if null
  scale: 1
  port: 7380 # Redis's, on loopback
