"""Devices, their memory and their threads."""

import contextlib
import copy
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
from threadpoolctl import ThreadpoolController

from gaussure._core.errors import GaussureError, brief, cause

T = TypeVar("T", bound=Callable[..., Any])
CPU = torch.device("cpu")
_ALWAYS_FREE = 2**22  # bytes, for which asking the system would be much of the time
_PROCESS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def automatic() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def resolve(given: Any) -> torch.device:
    """The device that a user's setting means. "auto" is a GPU only if that can compute."""
    if given == "auto":
        try:
            return resolve(automatic())
        except GaussureError as error:
            warnings.warn(f"{str(error).rpartition(';')[0]}, so the CPU is used.", stacklevel=2)
            return CPU
    try:
        place = torch.device(given)
    except (RuntimeError, TypeError):
        raise GaussureError(
            f"device must be 'auto' or a torch device such as 'cpu' or 'cuda', not {brief(given)}."
        ) from None
    try:
        probe = torch.ones(1, 1, dtype=torch.float64, device=place)
        (probe @ probe).item()
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        raise GaussureError(
            f"The device {brief(given)} cannot compute in float64 here ({cause(error, 100)}); "
            "use 'cpu'."
        ) from None
    return probe.device


def has_room(need: float, device: torch.device) -> bool:
    """Whether so many bytes can be allocated."""
    return need <= _ALWAYS_FREE or need <= free_memory(device)


def free_memory(device: torch.device) -> int:
    """Bytes that can still be allocated, within any limit of the process or its container."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    rooms, process = [psutil.virtual_memory().available, *_container_rooms()], psutil.Process()
    if hasattr(process, "rlimit"):
        for limit, usage in (psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data"):
            if (most := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                rooms.append(most - getattr(process.memory_info(), usage))
    return max(min(rooms), 0)


def _container_rooms() -> Iterator[int]:
    """Under each control group above this process, in either version. Cached files give way."""
    for line in _PROCESS.read_text().splitlines() if _PROCESS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        for folder in (_GROUPS / controllers / str(p)[1:] for p in (path, *Path(path).parents)):
            with contextlib.suppress(OSError, ValueError):  # It has no limit.
                most = (folder / f"memory.{'limit_in_bytes' if controllers else 'max'}").read_text()
                usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int(most) - int(usage["total_rss" if controllers else "anon"])


def device_fault(error: BaseException) -> GaussureError | None:
    """The sentence for an error that is the machine's, and not that of the data or the model."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "CPUAllocator" in str(error):
        return GaussureError(
            "There is not enough memory; use fewer rows or columns, a method such as "
            "Inducing(rank=256), or a machine with more."
        )
    if isinstance(error, RuntimeError) and any(word in str(error) for word in ("CUDA", "cuDNN")):
        return GaussureError(f"The GPU failed ({cause(error, 100)}); use the device 'cpu'.")
    return None


def guarded(public: T) -> T:
    """A function, or each public method of a class, with torch's default device out of play.

    A fault of the machine inside it becomes a `GaussureError`.
    """
    if isinstance(public, type):
        for name, method in list(vars(public).items()):
            if inspect.isfunction(method) and (name == "__call__" or not name.startswith("_")):
                setattr(public, name, guarded(method))
        return public

    @functools.wraps(public)
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            if torch.empty(0).is_cpu:  # Setting a default device slows every operator.
                return public(*arguments, **named)
            with CPU:
                return public(*arguments, **named)
        except (MemoryError, RuntimeError) as error:
            if fault := device_fault(error):
                raise fault from error
            raise

    return call  # type: ignore[return-value]


def moved(thing: Any, device: torch.device) -> Any:
    """A copy of a fitted model, or of any part of one, on another device."""
    if isinstance(thing, torch.Tensor):
        return thing.to(device)
    if isinstance(thing, torch.nn.Module):
        return copy.deepcopy(thing).to(device)
    if isinstance(thing, tuple):
        parts = [moved(part, device) for part in thing]
        return type(thing)(*parts) if hasattr(thing, "_fields") else tuple(parts)
    if isinstance(thing, dict):
        return {name: moved(part, device) for name, part in thing.items()}
    if not hasattr(thing, "_with"):
        return thing
    twin, kind = object.__new__(type(thing)), type(thing)
    for name, part in vars(thing).items():
        if not isinstance(getattr(kind, name, None), functools.cached_property):
            vars(twin)[name] = moved(part, device)
    return twin


@functools.cache
def keep_freed_memory() -> None:
    """Once glibc has seen a block this large freed, it keeps the pages of smaller ones.

    Otherwise every chunk may fault them in anew, which can take a third of a pass.
    """
    torch.empty(30 << 20, dtype=torch.uint8)


_held = threading.Lock()


@functools.cache
def _scipy_blas() -> ThreadpoolController:
    return ThreadpoolController().select(prefix="libscipy_openblas")


@contextlib.contextmanager
def quiet_blas() -> Iterator[None]:
    """Keeps SciPy's idle BLAS threads off the cores that torch is using.

    L-BFGS-B and the pivot search make tiny BLAS calls, after which OpenBLAS's workers spin, and a
    small fit takes several times as long. The limit is process-wide, and only the thread that set
    it can lift it, so of overlapping fits the first does both.
    """
    if not _held.acquire(blocking=False):
        yield
        return
    try:
        with _scipy_blas().limit(limits=1):
            yield
    finally:
        _held.release()
