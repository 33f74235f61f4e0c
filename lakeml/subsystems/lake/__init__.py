"""LAKE: what the worker is timed on, and its two applications that are not models."""
