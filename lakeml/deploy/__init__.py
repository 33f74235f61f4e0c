"""Lasting changes to a kernel: pushes, modes, rollbacks, and their restoration at boot."""
