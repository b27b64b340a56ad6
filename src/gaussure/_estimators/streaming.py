"""A regression on files that need not fit in memory.

The shared sample goes through the usual fit, which draws its minibatches from more rows that each
process keeps to itself. Every other row then joins the posterior through its sums.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from gaussure._auto.recipe import Specification
from gaussure._auto.single import warn
from gaussure._core.checkpoints import checksum
from gaussure._core.data import Rows
from gaussure._core.errors import GaussureError
from gaussure._core.run import Run
from gaussure._estimators import intake, update
from gaussure._estimators.intake import Labelled, Measured
from gaussure._estimators.state import State
from gaussure._tables.encode.columns import Date
from gaussure._tables.encode.schema import Schema
from gaussure._tables.read.files import Sheet
from gaussure._tables.read.roles import Roles, Sample
from gaussure._tables.read.source import Source
from gaussure.likelihoods._links import Linked

FED_ROWS, FED_CELLS = 1_500_000, 2**24  # the most that a process keeps to train on
_SCHEDULED = 4_000_000  # More rows than this bring no more training steps.
_ROUND = 4  # pieces between exchanges of sums


def serves(plan: Specification, roles: Roles) -> bool:
    """Whether this model can be fitted from sums over its rows."""
    counts = isinstance(plan.likelihood, Linked) or roles.measures.get("exposure")
    return not counts and (plan.method is None or plan.method._streams)


class Stream:
    """The rows beyond the sample."""

    def __init__(self, source: Source, roles: Roles) -> None:
        self.source, self._roles = source, roles

    def fed(self, schema: Schema, targets: list[Rows], run: Run) -> list[Rows]:
        """The sample's rows, each with this process's own to train on."""
        source, most = self.source, min(FED_ROWS, FED_CELLS // schema.width)
        high, count, whole = source.share + most * source.processes.size / source.rows, 0, None
        for i, sample in enumerate(self._samples(schema, source.between(source.share, high))):
            run.show("Reading rows to train on", i / source.pieces)
            if sample is None:
                continue
            rows = intake.encoded(schema, sample.X, sample.y, Measured(**sample.noise), False)[2]
            if whole is None:  # Filled in place, since joining the pieces would double the memory.
                whole = [
                    None if a is None else np.empty((int(1.3 * most), *a.shape[1:]))
                    for a in rows[:4]
                ]
            for room, part in zip(whole, rows[:4], strict=True):
                if room is not None:
                    room[count : count + len(part)] = part[: max(len(room) - count, 0)]  # type: ignore[arg-type, index]
            count += len(rows.X)
        if min(source.processes.gathered(count)) < 4096 or whole is None:
            return targets  # Some process has too few, so all train on the sample.
        X, y, weight, known = (None if a is None else a[:count] for a in whole)
        own = Labelled(X, y, weight, known, None, 0).targets(targets[0].device)  # type: ignore[arg-type]
        scheduled = min(source.rows, _SCHEDULED)
        return [rows.fed_by(more, scheduled) for rows, more in zip(targets, own, strict=True)]

    @torch.no_grad()
    def completed(self, state: State, run: Run) -> State:
        """The state once every row has been read, and has joined each model that has sums."""
        source, processes, device = self.source, self.source.processes, state.fits[0].lead.device
        mark = checksum(fit.lead.posterior.log_evidence for fit in state.fits)
        if len(set(processes.gathered(mark))) > 1:
            raise GaussureError(
                "The processes trained different models; give each the same kind of processor, "
                "number of threads and versions."
            )
        entry, schema = run.journal.entry("sums", mark), state.schema
        dates = [j for j, column in enumerate(schema.columns) if isinstance(column, Date)]
        takers = {j: fit for j, fit in enumerate(state.fits) if fit.method._streams}
        done = int(entry.get("done", 0))
        totals = {j: entry.get(f"sums{j}", torch.zeros(())).to(device) for j in takers}
        counts = entry.get("counts", torch.zeros(2, dtype=torch.int64)).cpu()  # read, and skipped
        (filter_,) = state.sketch.filters
        buckets = entry.get("buckets", torch.zeros((), dtype=torch.int64)).cpu()
        schema = _with_lasts(schema, dates, entry["lasts"].tolist()) if done else schema
        sheets = source.between(source.share, 1.0, skip=done)
        for start in range(done, source.pieces, _ROUND):
            run.show("Conditioning on every row", start / source.pieces)
            own = {j: fit.lead.posterior.tally(None) for j, fit in takers.items()}
            seen, hits = torch.zeros(2, dtype=torch.int64), 0 * filter_.counts()
            for sheet in itertools.islice(sheets, _ROUND):
                if not sheet.rows:
                    continue
                sample = self._typed(schema, sheet)
                seen[1] += int(np.isnan(sample.truth.reshape(sheet.rows, -1)).any(1).sum())
                if sample.counted.any():
                    now = state._with(schema=schema)
                    schema, rows = intake.more(now, sample.X, sample.y, Measured(**sample.noise))
                    targets = rows.targets(device)
                    own = {j: own[j] + fit.tally(targets[j]) for j, fit in takers.items()}
                    seen[0] += len(rows.X)
                    hits += filter_.counts(rows.hashes)
            totals = {j: totals[j] + processes.total(own[j]) for j in takers}
            counts, buckets = (
                counts + processes.total(seen),
                buckets + processes.total(torch.tensor(hits)),
            )
            lasts = np.max(processes.gathered([schema.columns[j].last for j in dates]), 0)  # type: ignore[attr-defined]
            schema = _with_lasts(schema, dates, lasts.tolist())
            entry |= {f"sums{j}": total for j, total in totals.items()}
            entry |= {
                "counts": counts,
                "buckets": buckets,
                "lasts": torch.tensor(lasts),
                "done": torch.tensor(start + _ROUND),
            }
            run.journal.mark()
        more, skipped = counts.tolist()
        fits = tuple(
            f.plus(totals[j], more) if j in takers else f for j, f in enumerate(state.fits)
        )
        update.report(state.fits, fits)
        if short := [fit for j, fit in enumerate(fits) if j not in takers]:
            used = short[0].guarantee.rows
            warn(
                f"{short[0].method!r} suits these data best, but it keeps its rows, so it has a "
                f"random {used:,} of the {used + more:,}; name that method to read them all into "
                "memory, or Inducing to stream them."
            )
        sketch = state.sketch._with(filters=(filter_.plus(buckets.numpy(), more),))
        state = state._with(sketch=sketch)
        return state._with(fits=fits, schema=schema, skipped=state.skipped + skipped)

    def _samples(self, schema: Schema, sheets: Iterator[Sheet]) -> Iterator[Sample | None]:
        for sheet in sheets:
            sample = self._typed(schema, sheet) if sheet.rows else None
            yield sample if sample and sample.counted.any() else None

    def _typed(self, schema: Schema, sheet: Sheet) -> Sample:
        """As the kinds that the sample showed."""
        inputs: dict[str, str | None] = {column.name: column.kind for column in schema.used}
        targets: list[tuple[str, str | None]] = [
            (name, "number") for name, _ in self._roles.targets
        ]
        return self._roles._replace(inputs=inputs, targets=targets).sample(sheet)


def _with_lasts(schema: Schema, dates: list[int], lasts: list[int]) -> Schema:
    latest = dict(zip(dates, lasts, strict=True))
    columns = tuple(
        c._with(last=latest[j]) if j in latest else c for j, c in enumerate(schema.columns)
    )
    return schema._with(encoders=columns, columns=columns) if dates else schema
