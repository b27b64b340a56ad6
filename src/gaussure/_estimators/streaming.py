"""A regression on files that need not fit in memory.

The shared sample goes through the usual fit. If it is small, minibatches come from more rows that
each process keeps to itself. Every other row then joins the leading GP, in `last_pass`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from gaussure._core.data import Array, Rows
from gaussure._core.run import Run
from gaussure._estimators import later_rows
from gaussure._estimators.copies import Originals
from gaussure._estimators.intake import Intake
from gaussure._estimators.labelled_rows import LabelledRows
from gaussure._estimators.measures import Measured
from gaussure._tables.encode.schema import Schema
from gaussure._tables.read.files import Sheet
from gaussure._tables.read.samples import FileColumns, Sample
from gaussure._tables.read.source import Source
from gaussure.likelihoods._base import Traits
from gaussure.likelihoods._warps import Warp

# The most that a process keeps to train on.
FED_ROWS = 1_500_000
FED_CELLS = 2**24
_FEWEST_FED = 4096
_SPARE_ROOM = 1.3  # a factor, since the number of rows that are drawn is random
_SCHEDULED_ROWS = 4_000_000  # More rows than this bring no more training steps.


class Stream(NamedTuple):
    """The rows beyond the sample."""

    source: Source
    columns: FileColumns  # with the notations that the sample showed
    traits: Traits
    originals: Originals | None = None  # the sample's rows, if it has copies beyond chance
    ends: Array | None = None  # (2, targets): the sample's least and greatest
    names_scale: bool = False  # whether the user chose that of the targets

    def beside(self, sample: Intake) -> "Stream":
        """Returns the stream with what it needs to know of its sample."""
        rows = sample.rows
        origins = sample.origins
        return self._replace(
            originals=None if origins is None else Originals.of(rows.keys.hashes[origins]),
            ends=np.stack([np.nanmin(rows.y, 0), np.nanmax(rows.y, 0)]),
            names_scale=sample.request.scale != "auto",
        )

    def put_on_scales(self, y: Array, warps: Sequence[Warp | None]) -> Array:
        """Returns the targets, with the sample's nearer end for any that their scales rule out.

        The sample chose a scale and had no such row, so they are about one in its size.
        """
        assert self.ends is not None
        y = y.copy()
        for values, ends, warp in zip(y.T, self.ends.T, warps, strict=True):
            if warp is not None and not self.names_scale:
                is_off = ~warp.holds(torch.from_numpy(values)).numpy()
                values[is_off] = values[is_off].clip(*ends)
        return y

    def type_sheet(self, schema: Schema, sheet: Sheet) -> Sample:
        """Returns the sheet's rows, as the kinds that the sample showed."""
        columns = self.columns._replace(
            inputs={column.name: column.kind for column in schema.used_columns},
            targets=[(name, "number") for name, _ in self.columns.targets],
        )
        return columns.sample(sheet)

    def add_feeds(self, schema: Schema, targets: list[Rows], run: Run) -> list[Rows]:
        """Returns each target's sample, with this process's own rows to draw minibatches from."""
        buffer = self._read_own_rows(schema, run)
        if min(self.source.processes.gathered(buffer.count)) < _FEWEST_FED:
            return targets  # Some process has too few, so all train on the sample.
        feeds = buffer.rows().targets(targets[0].device)
        scheduled = min(self.source.rows, _SCHEDULED_ROWS)
        return [
            replace(sample, feed=_with_noise_like(sample, feed), stands_for=scheduled)
            for sample, feed in zip(targets, feeds, strict=True)
        ]

    def _read_own_rows(self, schema: Schema, run: Run) -> "_Buffer":
        """Returns this process's part of the rows that are drawn next after the sample's."""
        assert self.ends is not None
        lowest, highest = self.ends
        source = self.source
        wanted = min(FED_ROWS, FED_CELLS // schema.width)
        last_share = source.share + wanted * source.processes.size / source.rows
        buffer = _Buffer(int(_SPARE_ROOM * wanted))
        for piece, sheet in enumerate(source.between(source.share, last_share)):
            run.show("Reading rows to train on", piece / source.pieces)
            if not sheet.rows:
                continue
            sample = self.type_sheet(schema, sheet)
            if sample.is_usable.any():
                measured = Measured(**sample.noise)
                rows = later_rows.encode_rows(schema, sample.X, sample.y, measured, self.traits)
                # Targets may share their minibatches, so a row needs them all. Within the sample's
                # range they suit any scale that the search may choose.
                is_fed = np.all((lowest <= rows.y) & (rows.y <= highest), 1)
                if self.originals:  # A copy would show the network a row that is held out.
                    is_fed &= self.originals.find(rows.keys.hashes) < 0
                buffer.append(rows.take(is_fed))
        return buffer


def _with_noise_like(sample: Rows, feed: Rows) -> Rows:
    """Returns the feed with a known noise of zero, if filled gaps gave one to the sample alone."""
    if sample.stored.noise is None or feed.stored.noise is not None:
        return feed
    return feed.map(lambda data: data._replace(noise=torch.zeros_like(data.y)))


class _Buffer:
    """Rows that are filled in place, since joining the pieces would double the memory."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._arrays: dict[str, Array] = {}
        self.count = 0  # with any that found no room

    def append(self, rows: LabelledRows) -> None:
        fitting = max(self._room - self.count, 0)
        for name in ("X", "y", "weight", "known", "exposure"):
            values = getattr(rows, name)
            if values is None:
                continue
            if name not in self._arrays:
                self._arrays[name] = np.empty((self._room, *values.shape[1:]))
            self._arrays[name][self.count : self.count + len(values)] = values[:fitting]
        self.count += len(rows.X)

    def rows(self) -> LabelledRows:
        arrays = {name: values[: self.count] for name, values in self._arrays.items()}
        return LabelledRows(
            arrays["X"],
            arrays["y"],
            weight=arrays.get("weight"),
            known=arrays.get("known"),
            exposure=arrays.get("exposure"),
        )
