"""Models at work in a kernel: watched, compared and retrained."""
