# An example: will a read return fewer bytes than it asks for?
name: short_read
function: vfs_read
fields:
  wanted: count
  kind: file.f_inode.i_mode >> 12 # 1 for a pipe, 2 for a device, 8 for a file
  left: file.f_inode.i_size - pos[0] if pos else 0
  past_end: wanted - left
returned:
  got: ret
label: got < wanted
