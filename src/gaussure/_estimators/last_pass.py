"""The pass in which every row beyond a streamed fit's sample joins the models.

A row joins a model's leader through its sufficient statistics, if the method has any. Otherwise it
is kept, and all such rows join together at the end. Each process reads its own pieces of the
files, and after every few pieces the processes add up what they found.

If the sample has copies beyond chance, each distinct row should count once. Copies of the sample's
rows are left out, as are those among kept rows. Statistics hold no rows, so they are scaled by the
share that is distinct.
"""

import itertools
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from gaussure._core.checkpoints import Entry, checksum
from gaussure._core.data import Data, Rows, drop_missing_targets, join
from gaussure._core.devices import CPU, moved
from gaussure._core.errors import GaussureError, counted
from gaussure._core.processes import ProcessGroup
from gaussure._core.run import Run
from gaussure._estimators import later_rows, update
from gaussure._estimators.copies import first_rows
from gaussure._estimators.measures import Measured
from gaussure._estimators.state import State
from gaussure._estimators.streaming import Stream
from gaussure._models import updating
from gaussure._models.model import Model
from gaussure._tables.encode.dates import Date
from gaussure._tables.encode.groups import number_codes, row_codes
from gaussure._tables.encode.schema import Schema
from gaussure._tables.read.files import Sheet

_PIECES_PER_ROUND = 4

# What some rows add up to, under the names by which a checkpoint holds it:
#   "rows" and "skipped", how many have some target and how many have none;
#   "rows of J", how many have target J, and "statistics of J", what they give its leader;
#   "negatives of J", how many of those are below zero;
#   "off scale", how many have a target that its scale rules out;
#   "buckets", how many fall into each bucket of the sketch;
#   "copies", how many are copies of each of the stream's `originals`, and in no other sum.
Sums = dict[str, Tensor]


@torch.no_grad()
def add_other_rows(state: State, stream: Stream, run: Run, seed: int) -> State:
    """Returns the state once every row has been read, and has joined each model's leader."""
    source = stream.source
    entry = run.entry("sums", _fingerprint(state, source.processes))
    reader = _Reader(state, stream)
    if reader.kept_rows:  # No checkpoint holds the rows themselves.
        entry = {}
    pieces_done = reader.resume(entry)

    sheets = source.between(source.share, 1.0, skip=pieces_done)
    for piece in range(pieces_done, source.pieces, _PIECES_PER_ROUND):
        run.show("Conditioning on every row", piece / source.pieces)
        reader.read_round(itertools.islice(sheets, _PIECES_PER_ROUND))
        reader.record(entry, pieces_done=piece + _PIECES_PER_ROUND)
        run.mark()
    return reader.finish(seed)


def _fingerprint(state: State, processes: ProcessGroup) -> int:
    """Returns a checksum of the models, which every process must share."""
    fingerprint = checksum(model.lead.log_evidence for model in state.fits)
    if len(set(processes.gathered(fingerprint))) > 1:
        raise GaussureError(
            "The processes trained different models; give each the same kind of processor, "
            "number of threads and versions."
        )
    return fingerprint


class _Reader:
    """What the rows so far have added up to."""

    def __init__(self, state: State, stream: Stream) -> None:
        self._state = state
        self._stream = stream
        self._processes = stream.source.processes
        self._schema = state.schema  # It learns the latest dates.
        (self._filter,) = state.sketch.filters
        # By target, this process's rows for a leader that takes no statistics.
        self.kept_rows: dict[int, list[Data]] = {
            place: []
            for place, model in enumerate(state.fits)
            if not model.lead.method._traits.streams
        }
        self._totals = self._no_sums()

    def _no_sums(self) -> Sums:
        sums = {
            "rows": torch.tensor(0),
            "skipped": torch.tensor(0),
            "off scale": torch.tensor(0),
            "buckets": torch.zeros(len(self._filter.counts()), dtype=torch.int64),
        }
        if originals := self._stream.originals:
            sums["copies"] = torch.zeros(len(originals.hashes), dtype=torch.int64)
        for place, model in enumerate(self._state.fits):
            sums[f"rows of {place}"] = torch.tensor(0)
            sums[f"negatives of {place}"] = torch.tensor(0)
            if place not in self.kept_rows:
                sums[f"statistics of {place}"] = updating.statistics(model.lead, None)
        return sums

    def resume(self, entry: Entry) -> int:
        """Takes up what a checkpoint recorded, and returns how many pieces that covers."""
        if not entry:
            return 0
        self._totals = {name: entry[name].to(zero.device) for name, zero in self._totals.items()}
        self._schema = _with_last_dates(self._schema, entry["last dates"].tolist())
        return int(entry["pieces"])

    def record(self, entry: Entry, pieces_done: int) -> None:
        """Puts into a checkpoint's entry what `resume` needs."""
        entry.update(self._totals)
        entry["last dates"] = torch.tensor(_last_dates(self._schema), dtype=torch.int64)
        entry["pieces"] = torch.tensor(pieces_done)

    def read_round(self, sheets: Iterable[Sheet]) -> None:
        """Adds these sheets to the totals, along with those that the other processes read."""
        sums = self._no_sums()
        for sheet in sheets:
            if sheet.rows:
                self._add_sheet(sheet, sums)
        self._totals = {
            name: total + self._processes.total(sums[name]) for name, total in self._totals.items()
        }
        of_each_process = self._processes.gathered(_last_dates(self._schema))
        self._schema = _with_last_dates(self._schema, np.max(of_each_process, 0).tolist())

    def _add_sheet(self, sheet: Sheet, sums: Sums) -> None:
        sample = self._stream.type_sheet(self._schema, sheet)
        sums["skipped"] += int(np.isnan(sample.truth.reshape(sheet.rows, -1)).all(1).sum())
        if not sample.is_usable.any():
            return
        state = self._state._with(schema=self._schema)
        measured = Measured(**sample.noise)
        self._schema, rows = later_rows.read_update_rows(state, sample.X, sample.y, measured)
        if originals := self._stream.originals:
            places = originals.find(rows.keys.hashes)
            found = np.bincount(places[places >= 0], minlength=len(originals.hashes))
            sums["copies"] += torch.from_numpy(found)
            rows = rows.take(places < 0)
        sums["rows"] += len(rows.X)
        sums["buckets"] += torch.from_numpy(self._filter.counts(rows.keys.hashes))
        y = self._stream.put_on_scales(rows.y, [model.warp for model in state.fits])
        sums["off scale"] += int((np.abs(y - rows.y) > 0).any(1).sum())

        targets = map(drop_missing_targets, rows._replace(y=y).targets(state.device))
        for place, (model, target) in enumerate(zip(state.fits, targets, strict=True)):
            sums[f"rows of {place}"] += len(target)
            sums[f"negatives of {place}"] += int((y[:, place] < 0).sum())
            if place in self.kept_rows:
                self.kept_rows[place].append(moved(target.all(), CPU))
            elif len(target):
                on_scale = model.members[0].leading_rows(target)
                sums[f"statistics of {place}"] += updating.statistics(model.lead, on_scale)

    def finish(self, seed: int) -> State:
        """Returns the state with all the rows that were read."""
        state = self._state
        models = tuple(self._finish_model(place, seed) for place in range(len(state.fits)))
        update.warn_of_lost_accuracy(state.fits, models)
        new_filter = self._filter.plus(self._totals["buckets"].numpy(), int(self._totals["rows"]))
        return state._with(
            fits=models,
            schema=self._schema._with(notes=(*self._schema.notes, *self._note_off_scale())),
            copies=state.copies + self._count_copies(models),
            skipped=state.skipped + int(self._totals["skipped"]),
            sketch=state.sketch._with(filters=(new_filter,)),
        )

    def _note_off_scale(self) -> list[str]:
        count = int(self._totals["off scale"])
        note = (
            f"Moved the target of {counted(count, 'row')} to the nearer end of the sample's range, "
            "since the scale that suits the other rows has no place for it."
        )
        return [note] if count else []

    def _count_copies(self, models: tuple[Model, ...]) -> int:
        """Returns how many of the rows that were read are not counted by the finished models."""
        if not self._stream.originals:
            return 0
        lost = [
            old.row_count + int(self._totals[f"rows of {place}"]) - new.row_count
            for place, (old, new) in enumerate(zip(self._state.fits, models, strict=True))
        ]
        return int(self._totals["copies"].sum()) + max(lost)

    def _finish_model(self, place: int, seed: int) -> Model:
        model = self._state.fits[place]
        if self._totals[f"negatives of {place}"]:  # The sample may have seemed to stop at zero.
            model = model._with(observation=model.observation.unclipped)
        count = int(self._totals[f"rows of {place}"])
        originals = self._stream.originals
        if place not in self.kept_rows:
            share = 1.0
            if originals:
                found = self._totals["copies"].numpy()
                share = originals.distinct_share(found, int(self._totals["rows"]))
            statistics = share * self._totals[f"statistics of {place}"]
            return _add_to_leader(model, statistics, round(share * count))
        of_each_process = self._processes.gathered(self.kept_rows.pop(place))
        if not count:
            return model
        data = _concatenate(list(itertools.chain.from_iterable(of_each_process)))
        if originals:
            codes = row_codes(*(part.numpy() for part in data if part is not None))
            data = data.take(torch.from_numpy(np.sort(first_rows(number_codes(codes)))))
        return model.update(Rows(moved(data, self._state.device)), seed)


def _add_to_leader(model: Model, statistics: Tensor, count: int) -> Model:
    """Returns the model whose leader has `count` more rows. A streamed fit has one function."""
    (latent,) = model.latents
    leader = updating.add_statistics(latent.lead, statistics, count)
    return model._with(latents=(latent.with_lead(leader),))


def _concatenate(batches: list[Data]) -> Data:
    """Returns the batches end to end. Only some may have a known noise, as those with gaps do."""
    if any(batch.noise is not None for batch in batches):
        batches = [
            batch._replace(noise=torch.zeros_like(batch.y)) if batch.noise is None else batch
            for batch in batches
        ]
    return join(batches)


def _last_dates(schema: Schema) -> list[int]:
    """Returns the latest time that each column of dates has seen."""
    return [column.last for column in schema.columns if isinstance(column, Date)]


def _with_last_dates(schema: Schema, last_dates: list[int]) -> Schema:
    if not last_dates:
        return schema
    remaining = iter(last_dates)
    columns = [
        column._with(last=next(remaining)) if isinstance(column, Date) else column
        for column in schema.columns
    ]
    return schema.with_columns(tuple(columns))
