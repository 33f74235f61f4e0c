"""Block I/O: predicting slow reads."""
