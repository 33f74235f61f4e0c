"""Block I/O: predicting which reads will be slow, and sending them to another replica."""
