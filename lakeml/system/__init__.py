"""This machine's files, temporary folders and system packages."""
