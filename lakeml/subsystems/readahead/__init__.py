"""Learned readahead: a model classifies access patterns, and each class has a readahead size."""
