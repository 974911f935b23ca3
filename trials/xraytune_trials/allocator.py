"""Keeping freed memory in the process, where a network on a CPU needs it again at once.

By default glibc hands large blocks back to the kernel, and every batch then faults its activations
in anew, page by page. That can take as long as the arithmetic.
"""

import ctypes

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX = -1, -2, -4  # from malloc.h
THREAD_HEAP_BYTES = 64 << 20  # a pad of this size keeps a thread's empty heaps too


def keep_freed_memory() -> None:
    """It cannot be undone, so it is for our own processes and not for a caller's."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    mallopt(M_TOP_PAD, THREAD_HEAP_BYTES)
