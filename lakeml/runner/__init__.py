"""The runner: a small root process on the target, run by the system's Python from a zip file."""
