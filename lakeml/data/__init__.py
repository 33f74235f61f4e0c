"""Traces: their file format, importing them from text, and making datasets of them."""
