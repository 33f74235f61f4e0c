# Leaves the kernel's settings alone.
name: none
