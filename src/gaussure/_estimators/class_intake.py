"""What a classifier's fit begins with: its classes, their weights, its rows and its likelihood."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from gaussure._core.data import Array
from gaussure._core.devices import CPU
from gaussure._core.errors import GaussureError, brief
from gaussure._estimators import design
from gaussure._estimators.intake import Intake, design_table
from gaussure._estimators.labelled_rows import LabelledRows, take_values
from gaussure._estimators.outcomes import (
    class_outcomes,
    find_usable,
)
from gaussure._inference.settings import Request
from gaussure._tables.encode.arrays import (
    UserData,
    check_paired,
    read_inputs,
    read_row_values,
)
from gaussure._tables.encode.groups import read_groups
from gaussure._tables.encode.labels import LabelCells, LabelSet, read_labels
from gaussure.likelihoods import Bernoulli, Categorical, Ordinal
from gaussure.likelihoods._base import Likelihood

_FEW_CLASSES = 20


class ClassOptions(NamedTuple):
    """A classifier's own arguments."""

    class_weight: UserData = None
    positive: UserData = None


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
    usable = find_usable(labels.present, weight)
    label_set = _find_classes(labels.cells[usable], labels.order, request)
    label_set = _weigh_classes(
        label_set, labels.cells[usable], take_values(weight, usable), options, request
    )

    outcomes, usable = class_outcomes(label_set, labels, weight)
    if groups is not None:
        outcomes = outcomes._replace(groups=read_groups(groups, len(usable))[usable])
    if not usable.all():
        inputs = inputs.take(usable)

    # This likelihood stands for any that is yet to be chosen.
    of_classes = request._replace(likelihood=Ordinal() if label_set.ordered else Bernoulli())
    encoder = design.prepare_encoder(of_classes, inputs, column_types, outcomes.y, labels.names)
    intake, _ = design_table(of_classes, encoder, outcomes)
    return intake._replace(
        request=intake.request._replace(likelihood=request.likelihood), labels=label_set
    )


def choose_likelihood(request: Request, labels: LabelSet, rows: LabelledRows) -> Likelihood:
    """Returns the one that was asked for if it suits these labels, or for "auto" the usual one."""
    if labels.ordered:
        ordinal = cast(Ordinal, request.likelihood or Ordinal(laplace=not request.options.optimize))
        return ordinal._for_rows(labels.values, rows.targets(CPU, classes=True)[0].labels())
    count = len(labels.values)
    kind = Categorical if count > 2 and not labels.several else Bernoulli
    if request.likelihood is None or request.traits.classes == "ordered":  # as for two grades
        return kind(laplace=not request.options.optimize)
    if request.traits.classes != kind._traits.classes:
        raise GaussureError(
            f"{count} {'labels' if labels.several else 'classes'} need the likelihood "
            f"{kind.__name__}, not {brief(request.likelihood)}; leave it as 'auto'."
        )
    return request.likelihood


def warn_of_a_quantity(labels: LabelSet, rows: int) -> None:
    """Warns if most rows have a class of their own."""
    if not labels.several and len(labels.values) > max(rows / 2, _FEW_CLASSES):
        many = f"{len(labels.values):,} classes in {rows:,} rows"
        warnings.warn(f"y has {many}; if it is a quantity, use GPRegressor.", stacklevel=4)


def need_every_class(wanted: UserData, y: UserData) -> None:
    """Refuses first rows that lack one of the classes which `partial_fit` was told of."""
    if wanted is None or np.ndim(y) != 1:
        return
    if lacking := set(np.ravel(wanted).tolist()) - set(np.ravel(y).tolist()):
        raise GaussureError(
            f"The first rows lack the class {brief(min(lacking))}; include one of each."
        )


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
