"""Tools that work on many runs, traces or models at once."""
