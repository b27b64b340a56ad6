"""Loops that Numba compiles for the CPU on first use, and keeps in its cache."""

import functools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import torch
from numba.core import event

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "nogil": True}
_OPTIONS["_nrt"] = False  # No loop allocates, and counting references to rows is slow.
_LEAST_SHARE = 64  # of tasks for one thread


def compiled(function: Callable[..., Any]) -> Any:
    """Numba caches it beside the source, or in the user's cache folder if that is read-only."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # It found nowhere to write.
        return numba.njit(**_OPTIONS)(function)


class _Notice(event.Listener):  # type: ignore[misc]
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("gaussure."):
            _say_once()

    def on_end(self, ended: Any) -> None:
        pass


@functools.cache
def _say_once() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("gaussure is compiling loops for this processor, only this once.", file=sys.stderr)


event.register("numba:compile", _Notice())


def in_threads(work: Callable[[slice], Any], count: int) -> list[Any]:
    """`work` on shares of `count` tasks, in as many threads as torch has."""
    threads = max(min(torch.get_num_threads(), count // _LEAST_SHARE), 1)
    shares = [slice(count * i // threads, count * (i + 1) // threads) for i in range(threads)]
    if threads == 1:
        return [work(shares[0])]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(work, shares[1:])
        return [work(shares[0]), *others]
