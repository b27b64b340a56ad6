"""Checkpoints, with an entry for each costly step of a fit.

A fit is the same sequence of steps each time. So a resumed one starts from the top, and each step
that finds its own entry takes up its work from there.
"""

import time
import warnings
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from gaussure._core import container
from gaussure._core.errors import GaussureError
from gaussure._core.processes import ProcessGroup

CHECKPOINT = "checkpoint"  # the kind of its file
_SOONEST, _LATEST = 1.0, 30.0  # seconds between writes

Entry = dict[str, Tensor]


class CheckpointFile(NamedTuple):
    path: Path
    resume: bool = True  # False starts anew, over any that is there


def checksum(parts: Iterable[Any]) -> int:
    """Of tensors, arrays and what prints as its value."""
    total = 0
    for part in parts:
        part = part.detach().cpu().double().numpy() if isinstance(part, Tensor) else part
        if not hasattr(part, "tobytes"):
            total = zlib.crc32(repr(part).encode(errors="replace"), total)
            continue
        rows: Any = part.reshape(-1, *part.shape[1:]) if part.size else ()
        for i in range(0, len(rows), 4096):
            total = zlib.crc32(rows[i : i + 4096].tobytes(), total)
    return total


class Checkpoint:
    """Of several processes, only the leader has the file."""

    def __init__(
        self, file: CheckpointFile, about: dict[str, int], processes: ProcessGroup
    ) -> None:
        self._about, self._place = about, 0
        self._path = file.path if processes.leads else None
        self._entries: list[tuple[int, Entry]] = []
        if file.resume:
            self._entries = processes.leaders(
                self._read() if self._path and self._path.exists() else []
            )
        self._began = self._written = time.perf_counter()

    def entry(self, *start: Any) -> Entry:
        """What the next step has kept, if it had this same start. It adds to it as it works."""
        key, place = checksum(start), self._place
        if place >= len(self._entries) or self._entries[place][0] != key:
            self._entries[place:] = [(key, {})]
        self._place += 1
        return self._entries[place][1]

    def mark(self) -> None:
        """Writes the entries if a twentieth of the run has passed since the last time."""
        moment = time.perf_counter()
        if moment - self._written > min(max((moment - self._began) / 20, _SOONEST), _LATEST):
            self.write()

    def write(self) -> None:
        if self._path is None:
            return
        tensors = {
            f"{i}/{name}": tensor
            for i, (_, entry) in enumerate(self._entries)
            for name, tensor in entry.items()
        }
        header = {"kind": CHECKPOINT, "about": self._about, "keys": [k for k, _ in self._entries]}
        try:
            container.write(self._path, header, tensors)
        except GaussureError as error:  # The fit itself may still finish, and find room.
            warnings.warn(f"{error} The fit goes on with no new checkpoints.", stacklevel=2)
            self._path = None
        self._written = time.perf_counter()

    def _read(self) -> list[tuple[int, Entry]]:
        assert self._path is not None
        header, tensors = container.read(self._path)
        if header.get("kind") != CHECKPOINT:
            raise GaussureError(f"{self._path} is a model, not a checkpoint; name another file.")
        for name, value in self._about.items():
            if header["about"].get(name) != value:
                raise GaussureError(
                    f"The {name} changed since the checkpoint {self._path} was written; use the "
                    "same again, or delete it to start anew."
                )
        entries: list[tuple[int, Entry]] = [(key, {}) for key in header["keys"]]
        for label, tensor in tensors.items():
            place, _, name = label.partition("/")
            entries[int(place)][1][name] = tensor
        return entries
