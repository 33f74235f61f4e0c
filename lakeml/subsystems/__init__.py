"""One package for each part of the kernel. No subsystem imports another."""
