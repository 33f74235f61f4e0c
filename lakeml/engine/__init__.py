"""The kernel module's portable C inference engine, built as a Python extension."""
