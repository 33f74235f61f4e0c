"""Builds the kernel modules, and talks to them. The runner imports this package too."""
