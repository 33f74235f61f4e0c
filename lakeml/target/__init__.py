"""Connects to a target: a guest, this machine, another machine over ssh, or no kernel."""
