"""Readahead: telling access patterns apart."""
