"""λ-IO: checked programs over file data, in the kernel or on a device."""
