"""Networks, their training and quantization, and the model file."""
