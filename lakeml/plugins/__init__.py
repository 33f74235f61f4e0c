"""Finds what the subsystems add to the framework, so that the framework names none of them."""
