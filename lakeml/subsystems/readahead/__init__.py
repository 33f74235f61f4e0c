"""Learned readahead: a model chooses the readahead size of each device or file."""
