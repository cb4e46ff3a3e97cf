"""Settings of the whole process, which suit the command but are not a library's to make."""

import ctypes
import gc
import os
import sys
from collections.abc import Callable
from typing import NoReturn

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def run_alone(main: Callable[[], int]) -> NoReturn:
    """Run `main` in a process tuned for many short array operations on threads, and exit with its status."""
    # Frames are already spread over the cores, so threads within one small operation would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    # Threads give up the interpreter in OpenCV often enough; forcing more switches only costs.
    sys.setswitchinterval(0.05)
    gc.set_threshold(200_000)
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # Otherwise each frame-sized array is mapped afresh, and faulted in page by page. Frames of 4K are left
        # to that, since they would fragment the heap.
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    status = main()
    sys.stdout.flush()
    sys.stderr.flush()
    # Every file is closed by now, and taking JAX's modules apart would add a tenth to a short run.
    os._exit(status)
