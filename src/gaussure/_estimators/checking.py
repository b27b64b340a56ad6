"""The check of new rows against what a model remembers of its training rows."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from gaussure._core.data import Array, Mask, Positions
from gaussure._core.errors import brief, counted
from gaussure._estimators import classes, memory, misfit
from gaussure._estimators.measures import Measured
from gaussure._estimators.outcomes import NoTargetsError
from gaussure._estimators.state import State
from gaussure._tables.compare.cells import NEW_LEVEL, read_cells
from gaussure._tables.compare.changes import Change, contrast_value, find_changes
from gaussure._tables.compare.findings import (
    FALSE_ALARMS,
    LISTED_ROWS,
    Finding,
    Findings,
    chance_of_as_many,
    figure,
)
from gaussure._tables.compare.novelty import Novelty
from gaussure._tables.compare.profile import Profile
from gaussure._tables.encode.arrays import UserData, check_paired, detach, read_targets
from gaussure._tables.encode.columns import Category
from gaussure._tables.read.origin import Origin

Locate: TypeAlias = Callable[[int], str]  # from a row's position to where its user finds it

_IN_FRAME = Origin().place
_WILD = 3  # the least remoteness at which one cell is a finding
_RARE_BEYOND_RANGE = 0.01  # Among cells outside the range, so rare a one makes its row the oddest.
_TAIL_OF_STRAYS = 0.5  # a Pareto index. Most real tables have a few slips, which are no news.
_NOVEL = 2  # times the novelty that nearly all the fit's rows were within
_USUALLY_NOVEL = 0.01
_LEAST_NOVEL_SHARE = 0.1
_MOST_DESCRIBED = 8  # targets or classes


def check(
    state: State, X: UserData, y: UserData, measured: Measured, locate: Locate = _IN_FRAME
) -> Findings:
    """Returns the findings about the rows of X, and about their targets unless y is None."""
    check_paired(X, y, *measured)
    X = detach(X)
    table = state.schema.table(X)
    findings = _check_inputs(state, table, locate)
    if y is not None:
        _check_targets(state, table, y, state.measures.for_targets(X, measured), locate, findings)
    return findings


def find_grave_changes(state: State, table: pa.Table) -> list[Finding]:
    """Returns the findings about a typed table that whoever predicts its rows should hear."""
    changes = _find_changes(state, table, read_cells(state.schema, table))
    return [change.finding for change in changes if change.is_grave]


def _profile_of(state: State) -> Profile:
    return state.profile or Profile.assumed(state.schema, state.rows)


def _find_changes(state: State, table: pa.Table, cells: Array) -> Iterator[Change]:
    return find_changes(state.schema, _profile_of(state), table, cells)


def _check_inputs(state: State, table: pa.Table, locate: Locate) -> Findings:
    cells = read_cells(state.schema, table)
    findings = Findings([change.finding for change in _find_changes(state, table, cells)])
    changed = {finding.column for finding in findings if finding.kind != "gaps"}
    is_unchanged = np.array([column.name not in changed for column in state.schema.used_columns])
    unchanged_cells = np.where(is_unchanged, cells, np.nan)
    findings += _find_wild_cells(state, unchanged_cells, locate)
    novelty = _profile_of(state).novelty(state.schema, cells)
    if not findings:  # Any of those would explain it.
        findings += _find_odd_combinations(state, novelty, locate)

    if state.profile is None:
        ranges = "" if state.schema.gaps else " or ranges"
        findings.remarks.append(
            f"This model has no record of its training rows' gaps{ranges}, nor of how their "
            "columns went together, so those were not compared; fit it again for a full check."
        )
    findings.remarks += _describe_new_levels(state, table, cells, is_unchanged)
    _list_unusual_rows(state, table, unchanged_cells, novelty, locate, findings)
    return findings


def _list_unusual_rows(
    state: State,
    table: pa.Table,
    cells: Array,
    novelty: Novelty,
    locate: Locate,
    findings: Findings,
) -> None:
    """Adds the oddest rows to the findings. Those with a wild value among `cells` come first."""
    profile = _profile_of(state)
    chances = profile.ranges(state.schema).tail_chances(cells, profile.rows)
    is_wild = chances < _RARE_BEYOND_RANGE / profile.rows
    has_wild_cell = is_wild.any(1)
    causes = np.where(has_wild_cell, is_wild.argmax(1), novelty.causes)
    findings.unusual_rows = _first_few(novelty.total + has_wild_cell * novelty.total.max())
    for row in findings.unusual_rows:
        column = state.schema.used_columns[causes[row]]
        cell = table[column.name][row].as_py()
        value = figure(cell) if isinstance(cell, float) else brief(str(cell))
        findings.remarks.append(
            f"Least like the training rows: {locate(row)}, whose {brief(column.name)} is "
            f"{'empty' if cell is None else value}."
        )


def _first_few(scores: Array) -> list[int]:
    """Returns the positions of the highest scores, the highest first. A zero is never listed."""
    order = np.argsort(-scores, kind="stable")[:LISTED_ROWS]
    return order[scores[order] > 0].tolist()


def _find_wild_cells(state: State, cells: Array, locate: Locate) -> Iterator[Finding]:
    """Yields each column with a few values that even a heavy tail does not explain."""
    profile = _profile_of(state)
    ranges = profile.ranges(state.schema)
    remoteness = ranges.remoteness(cells)
    is_rare = ranges.tail_chances(cells, profile.rows, _TAIL_OF_STRAYS) < FALSE_ALARMS / cells.size
    is_wild = is_rare & (remoteness > _WILD)
    for place in np.flatnonzero(is_wild.any(0)):
        column = state.schema.used_columns[place]
        rows = np.flatnonzero(is_wild[:, place])
        wildest = int(rows[remoteness[rows, place].argmax()])
        value = contrast_value(column, cells[wildest, place], ranges.knots[place])
        sentence = (
            f"Column {brief(column.name)} is far outside its training range in "
            f"{counted(len(rows), 'row')}, with {value} in {locate(wildest)}."
        )
        yield Finding._of("rows", column.name, sentence, rows)


def _find_odd_combinations(state: State, novelty: Novelty, locate: Locate) -> Iterator[Finding]:
    """Yields a finding if the values of many rows are each usual, and do not go together."""
    profile = _profile_of(state)
    if profile.usual_novelty is None:
        return
    rows = np.flatnonzero(novelty.joint > _NOVEL * profile.usual_novelty + 1)
    count = len(novelty.joint)
    chance = chance_of_as_many(len(rows) / count, count, _USUALLY_NOVEL, min(profile.rows, 100))
    if len(rows) >= _LEAST_NOVEL_SHARE * count and chance < FALSE_ALARMS:
        name = state.schema.used_columns[np.bincount(novelty.causes[rows]).argmax()].name
        sentence = (
            f"In {len(rows):,} of {counted(count, 'row')}, such as {locate(int(rows[0]))}, "
            f"{brief(name)} does not go with the other columns as it did in the training rows."
        )
        yield Finding._of("rows", name, sentence, rows)


def _describe_new_levels(
    state: State, table: pa.Table, cells: Array, is_unchanged: Mask
) -> Iterator[str]:
    """Yields a sentence for each column whose new levels are ordinary, as new customers are."""
    for place, column in enumerate(state.schema.used_columns):
        rows = np.flatnonzero(cells[:, place] == NEW_LEVEL)
        if isinstance(column, Category) and is_unchanged[place] and len(rows):
            example = table[column.name][int(rows[0])].as_py()
            yield (
                f"Column {brief(column.name)} has a new level, such as {brief(example)}, in "
                f"{counted(len(rows), 'row')}."
            )


def _check_targets(
    state: State,
    table: pa.Table,
    y: UserData,
    measured: Measured,
    locate: Locate,
    findings: Findings,
) -> None:
    """Adds to the findings what the rows with a target and a weight show."""
    if state.labels:
        truth, is_usable = classes.truth(state, y, len(table))
        rows = _need_some(is_usable)
        fared = misfit.of_classes(state, table.take(rows), truth[rows])
    else:
        truth = state.schema.order_targets(*read_targets(y, len(table)))
        weight, _, exposure, _ = measures = measured.read(len(table), state.traits)
        sizes = [size > 0 for size in (weight, exposure) if size is not None]
        rows = _need_some(np.all([~np.isnan(truth).all(1), *sizes], 0))
        of_rows = Measured(*(None if values is None else values[rows] for values in measures))
        fared = misfit.of_numbers(state, table.take(rows), truth[rows], of_rows)

    for finding in fared.findings:
        findings.append(Finding._of(finding.kind, finding.column, finding, rows[[*finding.rows]]))
    findings.bias = fared.bias
    findings.coverage = fared.coverage
    if flattery := memory.describe_training_rows(state, table, y, measured):
        findings.remarks.append(flattery)
    findings.remarks += _describe_figures(state, fared)
    for place in _first_few(fared.surprise):
        row = int(rows[place])
        findings.surprising_rows.append(row)
        findings.remarks.append(f"Most surprising: {locate(row)}; {fared.describe_row(place)}.")


def _need_some(is_usable: Mask) -> Positions:
    if not is_usable.any():
        raise NoTargetsError("No row has a target and a weight above zero; check X without y.")
    return np.flatnonzero(is_usable)


def _describe_figures(state: State, fared: misfit.Misfit) -> list[str]:
    """Returns the bias and the coverage in words, of the targets that fared worst if many."""
    biases = sorted(fared.bias.items(), key=lambda pair: -abs(pair[1]))[:_MOST_DESCRIBED]
    coverages = sorted(fared.coverage.items(), key=lambda pair: pair[1])[:_MOST_DESCRIBED]
    what = "sets of classes" if state.labels else "intervals"
    of_bias = ", ".join(f"{bias:+.3g} for {brief(name)}" for name, bias in biases)
    of_coverage = ", ".join(f"{share:.1%} for {brief(name)}" for name, share in coverages)
    return [
        f"Bias, which is actual less predicted: {of_bias}.",
        f"Coverage of the {misfit.LEVEL:.0%} {what}: {of_coverage}.",
    ]
