"""The results table, its plots, and the HTML page."""
