"""What a researcher does with many runs, traces and models at once."""
