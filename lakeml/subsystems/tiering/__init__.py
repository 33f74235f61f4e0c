"""Tiered memory: which pages belong in the fast tier."""
