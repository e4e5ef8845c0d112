"""Settings of the whole process, which the command makes and the Python API leaves to its host."""

import atexit
import ctypes
import gc
import os
import platform

BRIEF_SPINNING = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0"}
"""By default an idle OpenMP thread spins for milliseconds. On cores that other jobs share, it burns
the time that the thread it waits for needs, and training takes nine times the CPU time."""
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
"""The numbers of two of glibc's settings, from malloc.h."""
REUSED_BYTES = 2**28
"""By default glibc returns a large tensor's memory to the system, so every batch pays again for
its page faults. Blocks of up to this size are kept and reused."""


def tune() -> None:
    """Call this before torch is imported, because OpenMP reads its variables only once."""
    if not os.environ.keys() & {"OMP_WAIT_POLICY", *BRIEF_SPINNING}:
        os.environ.update(BRIEF_SPINNING)
    atexit.register(gc.freeze)  # or Python spends seconds collecting torch's objects as it exits
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(M_MMAP_THRESHOLD, REUSED_BYTES):  # An older glibc refuses so large a value.
            mallopt(M_TRIM_THRESHOLD, 4 * REUSED_BYTES)
