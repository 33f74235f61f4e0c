"""Keyed history and later labels: their language, their compiler, and their replay over a trace."""
