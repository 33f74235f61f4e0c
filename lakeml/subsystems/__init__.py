"""One package for each part of the kernel. The framework knows none of them."""
