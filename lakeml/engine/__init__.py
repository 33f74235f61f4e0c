"""The portable C core, built into this process."""
