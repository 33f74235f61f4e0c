"""The worker that serves calls from the kernel, and what starts, calls and configures it."""
