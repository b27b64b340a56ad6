"""Keeps SciPy's idle BLAS threads off the cores that torch is using.

L-BFGS-B and the pivot search make tiny BLAS calls, after which OpenBLAS's workers spin.
Left alone, they make a small fit several times slower. Torch's own threads are untouched.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_held = threading.Lock()


@functools.cache
def _scipy_blas() -> ThreadpoolController:
    return ThreadpoolController().select(prefix="libscipy_openblas")


@contextlib.contextmanager
def quiet_blas() -> Iterator[None]:
    """The limit is process-wide, and only the thread that set it can lift it.

    So of overlapping fits, the first sets and lifts it, and the others leave it alone.
    """
    if not _held.acquire(blocking=False):
        yield
        return
    try:
        with _scipy_blas().limit(limits=1):
            yield
    finally:
        _held.release()
