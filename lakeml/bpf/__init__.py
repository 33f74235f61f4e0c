"""BPF policies: compiling one for a kernel, loading it there, and explaining why that failed."""
