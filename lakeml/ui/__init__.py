"""What users see in a terminal or a notebook: progress, tables and shared options."""
