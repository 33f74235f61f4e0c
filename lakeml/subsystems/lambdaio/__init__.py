"""λ-IO: runs bounds-checked BPF programs over file data, in the kernel or on a device."""
