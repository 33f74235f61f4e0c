"""Traces and the datasets that are cut from them."""
