"""Networks that are no plain chain of layers: their construction, quantization and export."""
