"""Settings for a short-lived process that belongs to layertap alone. The library never changes these."""

import gc
import os
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    """Call before NumPy is imported."""
    # Judging and the exact run go side by side, and idle BLAS threads spin on the cores that they need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(min(4, max(1, (os.cpu_count() or 1) // 2))))
    # Every NumPy call lets go of the interpreter, and would wait 5 ms to get it back from the other thread.
    sys.setswitchinterval(0.0005)
    # Nearly all objects are made at start-up and live to the end; arrays are freed by their reference counts.
    gc.set_threshold(100_000)
    if sys.platform == "linux":
        import ctypes

        # Each layer's arrays then take the last one's memory, instead of fresh pages from the kernel.
        configure = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
        configure(_MMAP_THRESHOLD, 32 << 20)
        configure(_TRIM_THRESHOLD, 128 << 20)
        # Another thread's own arena would hand its memory back to the kernel whatever those say.
        configure(_ARENA_MAX, 1)
