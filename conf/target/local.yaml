# This machine's own kernel.
name: local
