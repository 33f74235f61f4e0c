"""The worker, a process that serves calls from the kernel, and the code that controls it."""
