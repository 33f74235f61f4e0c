# Will this file be read again soon?
name: file_reuse
function: vfs_read
filter: file.f_inode.i_mode >> 12 == 8 # Only regular files.
fields:
  inode: id(file.f_inode) # The key. A new file at the same address gets another id.
  pid: current.tgid
  comm: current.comm
  bytes: count
  file_bytes: file.f_inode.i_size
  left: file_bytes - pos[0] if pos else 0 # The bytes up to the end of the file.
history:
  gap_ns: inode.since() # The time since the file's last read.
  earlier_gap_ns: inode.recent(gap_ns, 2) # The two gaps before that one.
  mean_gap_ns: inode.average(gap_ns) # A moving average of the gaps.
  reads: inode.count()
  reads_per_s: inode.rate()
label: inode.within(100ms) # 1 if the file's next read comes within 100 ms.
