"""LAKE's experiments: what calls to the worker cost, disk encryption, and process detection."""
