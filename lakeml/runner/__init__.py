"""The small root process on the target. It runs under the system's Python, from a zip file."""
