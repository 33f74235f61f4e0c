"""Wave: policies as agents outside the kernel."""
