"""Makes the worker's C allocator keep the memory that a call has freed, for the next call."""

import ctypes

# The options of glibc's mallopt(3).
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# glibc accepts no larger threshold.
_LARGEST_BLOCK_BYTES = 32 << 20
_KEPT_BYTES = 256 << 20


def keep_freed_memory() -> None:
    """Stop this process from returning a call's temporary tensors to the kernel.

    By default glibc returns them if they happen to lie at the top of its heap. The next call then
    takes a page fault for each of their pages, which can double its time. So a call's time would
    depend on the calls before it, and the policy `auto` would choose by timings that do not last.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
