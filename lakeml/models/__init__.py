"""Models: their training, quantization, export and file format."""
