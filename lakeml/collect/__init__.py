"""Turns a probe config into a field table and a bcc program, and records traces with them."""
