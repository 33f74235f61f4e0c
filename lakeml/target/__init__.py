"""How a kernel is reached: in a guest, on this machine, or not at all."""
