# An example: which page faults take long?
name: slow_fault
function: handle_mm_fault
fields:
  is_write: (flags & FAULT_FLAG_WRITE) != 0
  is_user: (flags & FAULT_FLAG_USER) != 0
  is_fetch: (flags & FAULT_FLAG_INSTRUCTION) != 0
  is_file: vma.vm_file != 0
  has_private_pages: vma.anon_vma != 0
  area_pages: (vma.vm_end - vma.vm_start) / 4096
  page: (address - vma.vm_start) / 4096
  protection: vma.vm_flags & 15
returned:
  took_ns: duration_ns
label: took_ns
