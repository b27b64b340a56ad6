"""From what a user passes with known targets to rows that a model can take."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gaussure._auto.freedom import left_open
from gaussure._auto.groups import keeps_copies
from gaussure._core.data import Array, Data, Mask, Positions, Rows, UnitsOfRows, as_tensor
from gaussure._core.errors import GaussureError, brief
from gaussure._estimators import absent, calendars, censoring, copies, design, grouping
from gaussure._estimators.measures import Measured
from gaussure._estimators.sketch import RowKeys
from gaussure._estimators.state import State
from gaussure._estimators.station_design import design_dated
from gaussure._inference.settings import Request
from gaussure._tables.encode.arrays import (
    Inputs,
    UserData,
    check_paired,
    detach,
    read_inputs,
    read_row_values,
    read_targets,
)
from gaussure._tables.encode.encoding import Encoding, TableEncoder
from gaussure._tables.encode.groups import number_codes, read_groups, row_codes
from gaussure._tables.encode.labels import LabelCells, Labels, LabelSet, read_labels
from gaussure._tables.encode.schema import Schema
from gaussure.kernels import RBF
from gaussure.likelihoods import Bernoulli, Ordinal
from gaussure.likelihoods._base import Traits
from gaussure.likelihoods._distribution import as_floats

_NO_KEYS = RowKeys.of(np.zeros((0, 1)), np.zeros((0, 1)))


class NoTargetsError(GaussureError):
    """Every row lacks its target."""


class LabelledRows(NamedTuple):
    """Encoded rows that have some target and a weight above zero."""

    X: Array
    y: Array  # (rows, targets), with NaN where a row lacks one of several
    weight: Array | None = None
    known: Array | None = None  # the user's known noise, (rows,)
    imputation: Array | None = None  # (rows, targets), what missing inputs add to it
    skipped: int = 0  # rows with no target
    exposure: Array | None = None
    keys: RowKeys = _NO_KEYS  # by which the same rows are recognised later
    censored: Array | None = None

    def take(self, which: Mask | Positions) -> "LabelledRows":
        """Returns some of the rows."""
        return self._replace(
            X=self.X[which],
            y=self.y[which],
            keys=self.keys.take(which) if len(self.keys.hashes) else self.keys,
            weight=_take(self.weight, which),
            known=_take(self.known, which),
            imputation=_take(self.imputation, which),
            exposure=_take(self.exposure, which),
            censored=_take(self.censored, which),
        )

    def without_keys(self) -> "LabelledRows":
        """Returns the rows as a model remembers them, once its sketch holds their keys."""
        return self._replace(keys=_NO_KEYS)

    def noise(self, target: int) -> Array | None:
        """Returns all of a target's known noise: the user's, and that of filled gaps."""
        if self.imputation is None:
            return self.known
        return self.imputation[:, target] + (0.0 if self.known is None else self.known)

    def full_arrays(self) -> list[Array]:
        """Returns X, y, weight, known, imputation, exposure and censored, with none as None."""
        count = len(self.X)
        return [
            self.X,
            self.y,
            np.ones(count) if self.weight is None else self.weight,
            np.zeros(count) if self.known is None else self.known,
            np.zeros_like(self.y) if self.imputation is None else self.imputation,
            np.ones(count) if self.exposure is None else self.exposure,
            np.zeros(count) if self.censored is None else self.censored,
        ]

    def targets(self, device: torch.device, classes: bool = False) -> list[Rows]:
        """Returns the rows under each target. The outputs of `classes` are together one."""

        def to_device(array: Array | None) -> Tensor | None:
            return None if array is None else as_tensor(array, device)

        X = as_tensor(self.X, device)
        y = as_tensor(self.y, device)
        shared = Data(
            X,
            y,
            weight=to_device(self.weight),
            exposure=to_device(self.exposure),
            censored=to_device(self.censored),
        )
        return [
            Rows(shared._replace(y=target.contiguous(), noise=to_device(self.noise(j))))
            for j, target in enumerate([y] if classes else y.mT)
        ]


class _Outcomes(NamedTuple):
    """All that is known of the usable rows besides their inputs."""

    y: Array  # (rows, targets); for classes, 0 or 1 for each latent function
    identities: LabelCells  # y as the rows' keys hold it; for classes, their positions
    skipped: int  # rows with no target
    weight: Array | None = None
    known: Array | None = None
    exposure: Array | None = None
    censored: Array | None = None
    groups: Array | None = None  # the code of each row's group

    def take(self, keep: Mask) -> "_Outcomes":
        return self._replace(
            y=self.y[keep],
            identities=self.identities[keep],
            weight=_take(self.weight, keep),
            known=_take(self.known, keep),
            exposure=_take(self.exposure, keep),
            censored=_take(self.censored, keep),
            groups=_take(self.groups, keep),
        )

    def keys(self, cells: Array) -> RowKeys:
        """Returns the keys of the rows whose inputs are encoded as `cells`, with NaN for gaps."""
        return RowKeys.of(cells, self.identities)

    def with_inputs(self, X: Array, keys: RowKeys) -> LabelledRows:
        return LabelledRows(
            X,
            self.y,
            keys=keys,
            weight=self.weight,
            known=self.known,
            exposure=self.exposure,
            censored=self.censored,
            skipped=self.skipped,
        )


class Intake(NamedTuple):
    """What a fit begins with."""

    request: Request
    schema: Schema
    rows: LabelledRows  # with no copies, if those are beyond chance
    blocks: Positions | None = None  # Rows of the same number stay on one side of any split.
    origins: Positions | None = None  # each given row's position in `rows`, if copies were left out
    groups: int = 0  # how many the user named
    labels: LabelSet | None = None  # a classifier's
    gradients: Array | None = None  # shaped like X
    units: UnitsOfRows | None = None
    cells: pa.Table | Array | None = None  # the rows' inputs as they were typed


class ClassOptions(NamedTuple):
    """A classifier's own arguments."""

    class_weight: UserData = None
    positive: UserData = None


def read_fit_rows(
    X: UserData,
    y: UserData,
    measured: Measured,
    column_types: UserData,
    request: Request,
    groups: UserData = None,
) -> Intake:
    """Returns a regression's rows, and the encoding that is learned from them."""
    check_paired(X, y, *measured, groups)
    inputs = read_inputs(X)
    if groups is not None and request.table.absent == "zero":
        raise GaussureError("A date with no row has no group; give groups or absent, not both.")
    may_be_series = groups is None and left_open(request).series
    if may_be_series and (dated := calendars.join_dates(inputs, column_types)):
        intake = _fill_and_encode(dated.inputs, y, measured, dated.column_types, request, groups)
        if intake.request.table.series is not None:
            return intake._replace(schema=dated.record_in(intake.schema))
    return _fill_and_encode(inputs, y, measured, column_types, request, groups)


def _fill_and_encode(
    inputs: Inputs,
    y: UserData,
    measured: Measured,
    column_types: UserData,
    request: Request,
    groups: UserData,
) -> Intake:
    """Returns the intake of the rows, with a zero for any date whose absence means that."""
    filled = absent.fill_fit(request, inputs, y, measured, column_types) if groups is None else None
    if filled is None:
        return _encode_fit_rows(inputs, y, measured, column_types, request, groups)
    intake = _encode_fit_rows(
        filled.inputs, filled.y, filled.measured, filled.column_types, request, groups=None
    )
    return intake._replace(schema=filled.record_in(intake.schema))


def _encode_fit_rows(
    inputs: Inputs,
    y: UserData,
    measured: Measured,
    column_types: UserData,
    request: Request,
    groups: UserData,
) -> Intake:
    inputs, outcomes, targets = _read_usable_rows(inputs, y, measured, request.traits, groups)
    _refuse_empty_targets(outcomes.y, targets)
    if outcomes.censored is not None:
        censoring.check_fit_rows(outcomes.y, outcomes.censored)
    guide = _guide_for_encoding(outcomes, request.traits)
    encoder = design.prepare_encoder(request, inputs, column_types, guide, targets)

    panel = design_dated(request, encoder, outcomes.y) if groups is None else None
    if panel is None:
        intake, encoding = _design_table(request, encoder, outcomes)
        intake = intake._replace(schema=design.note_repeated_dates(encoding).schema)
    else:
        encoding = panel.encoding
        rows = outcomes.with_inputs(encoding.X, outcomes.keys(encoding.as_new))
        intake = Intake(
            panel.request,
            encoding.schema,
            rows,
            blocks=panel.blocks,
            units=panel.units,
            cells=encoding.cells,
        )

    if request.traits.linked:  # A link has no noise for the gaps to add to.
        return intake
    imputation = encoding.imputation_variance(intake.rows.y, request.seed)
    return intake._replace(rows=intake.rows._replace(imputation=imputation))


def read_fit_gradients(
    X: UserData,
    y: UserData,
    measured: Measured,
    column_types: UserData,
    request: Request,
    gradients: UserData,
) -> Intake:
    """Returns a regression's rows with their gradients. All rows stay, and all are numbers."""
    check_paired(X, y, *measured, gradients)
    inputs = read_inputs(X)
    slopes = _read_gradients(gradients, inputs)
    numbers = dict.fromkeys(inputs.names, "number") | dict(column_types or {})
    # With these settings nothing looks for series, copies or groups.
    plain = request._replace(kernel=RBF()).with_options(optimize=False)
    intake = read_fit_rows(X, y, measured, numbers, plain)
    if intake.rows.y.shape != (len(slopes), 1) or np.isinf(slopes).any():
        raise GaussureError(
            "Gradients must be finite, and need one target that every row has, with a weight "
            "above zero; leave the other rows out."
        )
    if not intake.schema.is_plain or intake.rows.imputation is not None:
        raise GaussureError("Gradients need every cell of X to be a number; leave the others out.")
    return intake._replace(
        request=request.with_table(metadata=intake.request.table.metadata), gradients=slopes
    )


def read_fit_classes(
    X: UserData,
    y: UserData,
    weight: UserData,
    options: ClassOptions,
    column_types: UserData,
    request: Request,
    groups: UserData,
) -> Intake:
    """Returns a classifier's rows, whose classes become 0/1 columns, and their encoding."""
    check_paired(X, y, weight, groups)
    inputs = read_inputs(X)
    labels = read_labels(y, len(inputs.cells))
    weight = read_row_values("sample_weight", weight, len(labels.cells))
    usable = _find_usable(labels.present, weight)
    label_set = _find_classes(labels.cells[usable], labels.order, request)
    label_set = _weigh_classes(
        label_set, labels.cells[usable], _take(weight, usable), options, request
    )

    outcomes, usable = _class_outcomes(label_set, labels, weight)
    if groups is not None:
        outcomes = outcomes._replace(groups=read_groups(groups, len(usable))[usable])
    if not usable.all():
        inputs = inputs.take(usable)

    # This likelihood stands for any that is yet to be chosen.
    of_classes = request._replace(likelihood=Ordinal() if label_set.ordered else Bernoulli())
    encoder = design.prepare_encoder(of_classes, inputs, column_types, outcomes.y, labels.names)
    intake, _ = _design_table(of_classes, encoder, outcomes)
    return intake._replace(
        request=intake.request._replace(likelihood=request.likelihood), labels=label_set
    )


def read_update_rows(
    state: State, X: UserData, y: UserData, measured: Measured, groups: UserData = None
) -> tuple[Schema, LabelledRows]:
    """Returns a fitted regression's schema if these rows were to join it, and the rows."""
    schema = state.schema
    inputs, outcomes = _match_rows(schema, X, y, measured, state.traits, groups)
    schema = schema.extend(inputs)
    cells = schema.encode_with_gaps(inputs)
    encoded = schema.complete(cells)
    rows = outcomes.with_inputs(encoded.X, outcomes.keys(schema.as_fitted(cells)))
    if schema.grouped:
        codes = outcomes.groups
        if codes is None:  # A row with no label is a group of its own, which no other joins.
            codes = row_codes(rows.X, rows.y, state.rows + np.arange(len(rows.y), dtype=float))
        rows = rows._replace(X=np.column_stack([rows.X[:, :-1], codes]))
    if encoded.gappy is not None:
        models = state.outputs.models()
        variances = [encoded.imputation_variance(model.guide_mean) for model in models]
        rows = rows._replace(imputation=np.stack(variances, 1))
    return schema, rows


def read_update_classes(
    state: State, X: UserData, y: UserData, weight: UserData
) -> tuple[Schema, LabelledRows]:
    """Returns a fitted classifier's schema if these rows were to join it, and the rows."""
    check_paired(X, y, weight)
    schema = state.schema
    inputs, labels = _match_labels(schema, X, y)
    weight = read_row_values("sample_weight", weight, len(labels.cells))
    _refuse_new_classes(state.label_set, labels.cells[_find_usable(labels.present, weight)])
    outcomes, usable = _class_outcomes(state.label_set, labels, weight)
    inputs = inputs.take(usable)
    cells = schema.encode_with_gaps(inputs)
    rows = outcomes.with_inputs(schema.complete(cells).X, outcomes.keys(schema.as_fitted(cells)))
    return schema.extend(inputs), rows


def encode_rows(
    schema: Schema, X: UserData, y: UserData, measured: Measured, traits: Traits
) -> LabelledRows:
    """Returns the usable rows in a known encoding, with no variance for their gaps."""
    inputs, outcomes = _match_rows(schema, X, y, measured, traits, groups=None)
    cells = schema.encode_with_gaps(inputs)
    return outcomes.with_inputs(schema.complete(cells).X, outcomes.keys(schema.as_fitted(cells)))


def class_keys(state: State, X: UserData, y: UserData) -> RowKeys:
    """Returns the keys of the rows that have a label, whether or not the fit saw their class."""
    inputs, labels = _match_labels(state.schema, X, y)
    usable = _find_usable(labels.present, weight=None)
    cells = state.schema.as_fitted(state.schema.encode_with_gaps(inputs))[usable]
    return RowKeys.of(cells, _class_codes(state.label_set, labels.cells[usable]))


def _design_table(
    request: Request, encoder: TableEncoder, outcomes: _Outcomes
) -> tuple[Intake, Encoding]:
    """Returns the intake of rows that are no series, and their encoding.

    Copies are left out, or else kept together. Then groups are sought among the rows that remain.
    """
    first = grouping.first_encoding(request, encoder, outcomes.groups)
    keys = outcomes.keys(first.as_new)
    origins = _find_copies(request, first.as_new, outcomes, keys)

    ties = None  # the copies that stay
    encoding = first
    if origins is not None and keeps_copies(request, np.bincount(origins), first.as_new.shape[1]):
        ties = origins
        origins = None
    elif origins is not None:
        is_original = np.isin(np.arange(len(origins)), copies.first_rows(origins))
        encoder = encoder.take(is_original)
        outcomes = outcomes.take(is_original)
        encoding = grouping.first_encoding(request, encoder, outcomes.groups)

    request, encoding, blocks, units = grouping.design_groups(
        request, encoder, encoding, outcomes.groups
    )
    if ties is not None:  # Each copy goes with the block of its original.
        blocks = ties if blocks is None else blocks[copies.first_rows(ties)][ties]
    if encoding.as_new is not first.as_new:
        keys = outcomes.keys(encoding.as_new)
    intake = Intake(
        request,
        encoding.schema,
        outcomes.with_inputs(encoding.X, keys),
        blocks=blocks,
        units=units,
        origins=origins,
        cells=encoding.cells,
        groups=0 if outcomes.groups is None else len(np.unique(outcomes.groups)),
    )
    return intake, encoding


def _find_copies(
    request: Request, cells: Array, outcomes: _Outcomes, keys: RowKeys
) -> Positions | None:
    """Returns each row's number among the distinct rows, if there are copies beyond chance."""
    if not request.options.optimize or len(np.unique(keys.hashes)) == len(cells):
        return None
    measures = outcomes.weight, outcomes.known, outcomes.exposure, outcomes.censored
    origins = number_codes(row_codes(cells, outcomes.y, *measures, outcomes.groups))
    # Bounds tie wherever rows were followed for as long, so only measured rows can show copies.
    telling = slice(None) if outcomes.censored is None else outcomes.censored == 0
    numbers = np.unique(origins[telling], return_inverse=True)[1]
    return origins if copies.beyond_chance(cells[telling], outcomes.y[telling], numbers) else None


def _read_usable_rows(
    inputs: Inputs,
    y: UserData,
    measured: Measured,
    traits: Traits,
    groups: UserData,
    verbatim_groups: bool = True,
) -> tuple[Inputs, _Outcomes, tuple[str | None, ...]]:
    """Returns the rows that have a target, a weight and an exposure, and the targets' names."""
    y, targets = read_targets(y, len(inputs.cells))
    weight, known, exposure, censored = measured.read(len(y), traits)
    present = ~np.isnan(y).all(1)
    usable = _find_usable(present, weight)
    if exposure is not None:
        usable = _find_exposed(usable, y, exposure)
    outcomes = _Outcomes(
        y,
        identities=y,
        skipped=int((~present).sum()),
        weight=weight,
        known=known,
        exposure=exposure,
        censored=censored,
        groups=None if groups is None else read_groups(groups, len(y), verbatim_groups),
    )
    if usable.all():
        return inputs, outcomes, targets
    return inputs.take(usable), outcomes.take(usable), targets


def _match_rows(
    schema: Schema, X: UserData, y: UserData, measured: Measured, traits: Traits, groups: UserData
) -> tuple[Inputs, _Outcomes]:
    """Returns the usable rows, with their columns and targets matched to the schema's."""
    check_paired(X, y, *measured, groups)
    verbatim = schema.verbatim_groups or not schema.grouped
    inputs = schema.match_columns(X)
    inputs, outcomes, targets = _read_usable_rows(inputs, y, measured, traits, groups, verbatim)
    y = schema.order_targets(outcomes.y, targets)
    return inputs, outcomes._replace(y=y, identities=y)


def _find_usable(present: Mask, weight: Array | None) -> Mask:
    """Returns whether each row has a target and a weight above zero. Some row must."""
    if not present.any():
        raise NoTargetsError("Every row's target is missing (NaN), so no rows are left.")
    usable = present if weight is None else present & (weight > 0)
    if not usable.any():
        raise GaussureError("Every sample_weight is zero, so no rows are left.")
    return usable


def _find_exposed(usable: Mask, y: Array, exposure: Array) -> Mask:
    """Returns whether each row is usable and has an exposure. One that has none has no count."""
    impossible = usable & (exposure == 0) & np.nan_to_num(y).any(1)
    if impossible.any():
        raise GaussureError(
            f"Row index {impossible.argmax()} has a count and an exposure of zero; fix or drop it."
        )
    exposed = usable & (exposure > 0)
    if not exposed.any():
        raise GaussureError("Every exposure is zero, so no rows are left.")
    return exposed


def _refuse_empty_targets(y: Array, targets: tuple[str | None, ...]) -> None:
    for position, values in enumerate(y.T):
        if np.isnan(values).all():
            name = brief(targets[position] or position)
            raise NoTargetsError(f"The target {name} is missing (NaN) in every row; leave it out.")


def _guide_for_encoding(outcomes: _Outcomes, traits: Traits) -> Array:
    """Returns the targets that an encoding learns from, with even noise and with no gaps."""
    guide = outcomes.y
    if outcomes.censored is not None:
        return censoring.expected_ranks(guide[:, 0], outcomes.censored)[:, None]
    if traits.linked:
        exposure = 1.0 if outcomes.exposure is None else outcomes.exposure[:, None]
        guide = np.sqrt(guide.clip(0) / exposure)  # whose noise is about the same at every rate
    if np.isnan(guide.min()):
        guide = np.where(np.isnan(guide), np.nanmean(guide, 0), guide)
    return guide


def _read_gradients(gradients: UserData, inputs: Inputs) -> Array:
    """Returns a derivative for each cell of the inputs, matched by name if they have the same."""
    slopes = as_floats("gradients", detach(gradients))
    if slopes.ndim == 1:
        slopes = slopes[:, None]
    if slopes.shape != tuple(inputs.cells.shape):
        raise GaussureError(
            f"gradients has shape {np.shape(gradients)} and X {tuple(inputs.cells.shape)}; give a "
            "derivative for each cell of X, with NaN where it is not known."
        )
    names = [str(label) for label in getattr(gradients, "columns", ())]
    if set(names) == set(inputs.names):
        return slopes[:, [names.index(name) for name in inputs.names]]
    return slopes


def _find_classes(
    cells: LabelCells, order: Sequence[UserData] | None, request: Request
) -> LabelSet:
    """Returns the classes, as grades if the likelihood or else y's own `order` says so."""
    label_set = LabelSet.of(cells)
    if request.traits.classes == "ordered":
        return label_set.in_order(cast(Ordinal, request.likelihood).grades or order)
    return label_set.in_order(order) if order and request.likelihood is None else label_set


def _weigh_classes(
    label_set: LabelSet,
    cells: LabelCells,
    weight: Array | None,
    options: ClassOptions,
    request: Request,
) -> LabelSet:
    """Returns the classes with their weights, and with the class of interest."""
    if options.positive is None:
        label_set = label_set._with(positive=label_set.usual_positive(cells, weight))
    else:
        label_set = label_set._with(positive=label_set.place_of(options.positive))
    if options.class_weight is None:
        return label_set
    row_weights = np.ones(len(cells)) if weight is None else weight
    factors = tuple(label_set.weights(cells, options.class_weight, row_weights).tolist())
    # Rows that count many times would make a fitted kernel rough.
    return (
        label_set._with(odds=factors)
        if request.options.optimize
        else label_set._with(repeats=factors)
    )


def _class_outcomes(
    label_set: LabelSet, labels: Labels, weight: Array | None
) -> tuple[_Outcomes, Mask]:
    """Returns the outcomes of the usable rows, weighted by their classes, and which those are."""
    if label_set.repeats is not None:
        factors = np.array(label_set.repeats)[label_set.codes(labels.cells)]
        weight = factors if weight is None else factors * weight
    usable = _find_usable(labels.present, weight)
    outcomes = _Outcomes(
        y=label_set.outputs(labels.cells[usable]),
        identities=_class_codes(label_set, labels.cells[usable]),
        skipped=int((~labels.present).sum()),
        weight=_take(weight, usable),
    )
    return outcomes, usable


def _match_labels(schema: Schema, X: UserData, y: UserData) -> tuple[Inputs, Labels]:
    """Returns a classifier's rows, with their columns and targets matched to the schema's."""
    inputs = schema.match_columns(X, "GPClassifier")
    labels = read_labels(y, len(inputs.cells))
    return inputs, labels._replace(cells=schema.order_targets(labels.cells, labels.names))


def _refuse_new_classes(label_set: LabelSet, cells: LabelCells) -> None:
    is_new = (_class_codes(label_set, cells) < 0).any(1)
    if is_new.any():
        raise GaussureError(
            f"{brief(cells.tolist()[is_new.argmax()][0])} is a class that the fit never saw; fit "
            "again on all the rows."
        )


def _class_codes(label_set: LabelSet, cells: LabelCells) -> LabelCells:
    """Returns (rows, targets): the position of each row's class or −1, or each of its labels."""
    return label_set.outputs(cells) if label_set.several else label_set.codes(cells)[:, None]


def _take(values: Array | None, which: Mask | Positions) -> Array | None:
    return None if values is None else values[which]
