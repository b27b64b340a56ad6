"""Keeps SciPy's idle BLAS threads off the cores that torch is using.

L-BFGS-B and the pivot search make tiny BLAS calls, after which OpenBLAS's workers spin.
Left alone, they make a small fit several times slower. Torch's own threads are untouched.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = contextlib.ExitStack()
_users = 0


@functools.cache
def _scipy_blas() -> ThreadpoolController:
    return ThreadpoolController().select(prefix="libscipy_openblas")


@contextlib.contextmanager
def quiet_blas() -> Iterator[None]:
    """The limit is for the whole process, so the last of overlapping fits lifts it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_scipy_blas().limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
