"""The learned prefetcher."""
