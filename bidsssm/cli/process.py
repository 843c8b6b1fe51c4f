"""Settings of the whole process, which a command may make and the API may not."""

import atexit
import ctypes
import gc
import platform

# Of glibc's mallopt.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8


def tune_process() -> None:
    # Most objects are the libraries' own. Searching them for garbage takes a second a run, and
    # tidying them at the end half a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if platform.system() == "Linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # Or each volume's memory goes back to the system, which must clear it for the next.
        mallopt(_MMAP_THRESHOLD, 2**25)
        mallopt(_TRIM_THRESHOLD, 2**26)
        mallopt(_ARENA_MAX, 1)
