# Will this file be read again soon?
name: file_reuse
function: vfs_read
filter: file.f_inode.i_mode >> 12 == 8 # regular files
fields:
  inode: id(file.f_inode)
  pid: current.tgid
  comm: current.comm
  bytes: count
  file_bytes: file.f_inode.i_size
  left: file_bytes - pos[0] if pos else 0
history:
  gap_ns: inode.since()
  earlier_gap_ns: inode.recent(gap_ns, 2)
  mean_gap_ns: inode.average(gap_ns)
  reads: inode.count()
  reads_per_s: inode.rate()
label: inode.within(100ms)
