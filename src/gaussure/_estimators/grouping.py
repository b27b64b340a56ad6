"""Which rows of a table belong together, and the random effects or the blocks that they get."""

import numpy as np

from gaussure._auto import groups as auto
from gaussure._auto import thresholds as at
from gaussure._auto.effects import Verdict, judge_effect
from gaussure._auto.freedom import left_open
from gaussure._auto.runs import are_days, find_runs, identifying_columns
from gaussure._core.data import Array, Positions, RandomEffect, UnitsOfRows, numpy_generator
from gaussure._core.errors import GaussureError, brief, warn
from gaussure._estimators.design import Design
from gaussure._inference.settings import Request
from gaussure._tables.encode.columns import Levels
from gaussure._tables.encode.encoding import Encoding, TableEncoder
from gaussure._tables.encode.groups import break_up, number_codes, row_codes
from gaussure._tables.encode.plan import ModelNeeds
from gaussure.kernels import Kernel
from gaussure.kernels._group import Group, leaves

_GROUP = "group"  # what a unit is called if no one column names it


def first_encoding(request: Request, encoder: TableEncoder, groups: Array | None) -> Encoding:
    """Returns the encoding in which groups are sought: with units, if the model can take them."""
    is_asked = _asks_for_groups(request, groups)
    takes_levels = _takes_levels(request, encoder) and request.kernel is None
    takes_terms = _takes_effects(request, encoder.guide) and not auto.fixes_columns(request)
    if is_asked and (takes_levels or takes_terms):
        return encoder.with_units
    if takes_terms and auto.tries_categories(*encoder.table.inputs.cells.shape):
        return encoder.with_units
    return encoder.with_units if _levels_matter(request, encoder) else encoder.with_effects


def design_groups(
    request: Request, encoder: TableEncoder, encoding: Encoding, groups: Array | None
) -> Design:
    """Returns the design with an effect for each grouping that needs one, or else with blocks.

    The groupings are the user's `groups`, the units of the first `encoding`, runs of neighbouring
    rows, and numbers that rows share. Each is tested beside the effects of those before it.
    """
    y = encoder.guide
    blocks = None if groups is None else number_codes(groups)
    _check_groups(request, encoding, blocks)
    design = Design(request.with_table(metadata=encoding.schema.metadata), encoding, blocks)
    if groups is not None:
        design = _add_user_groups(design, groups, y)
    design = _add_units(design, encoder, is_asked=_asks_for_groups(request, groups))
    if groups is None:
        with_runs = _add_runs(design, y)
        design = _add_shared_numbers(design, y) if with_runs is None else with_runs
    return design._replace(request=auto.with_exact_method(design.request, len(y)))


def _add_user_groups(design: Design, groups: Array, y: Array) -> Design:
    """Returns the design with the codes of `groups=` as a last column, if a term can read them."""
    design = design._replace(units=UnitsOfRows(_GROUP, number_codes(groups), are_named=False))
    if _has_bare_group(design.request.kernel):
        return _with_encoding(design, design.encoding.with_groups(groups))
    if _takes_effects(design.request, y) or auto.takes_levels(design.request):
        design = _with_encoding(design, design.encoding.with_groups(groups))
        return _with_random_effect(design, _judge_last_column(design, y, RandomEffect()).effect)
    if not auto.holds_out(design.request):
        warn("With these settings groups changes nothing; add Group() to the kernel.")
    return design


def _add_units(design: Design, encoder: TableEncoder, is_asked: bool) -> Design:
    """Returns the design with a random effect for each unit, if any is asked for or matters.

    Otherwise the units become categories again, which are encoded by flags and by their effects.
    """
    y = encoder.guide
    has_series = any(column.kind == "series" for column in design.encoding.schema.columns)
    units = _units_without_term(design.encoding, encoder.needs)
    if not units:
        return design
    are_needed = is_asked or has_series or _levels_matter(design.request, encoder)
    with_terms = design
    for unit in units:
        verdict = _judge_columns(with_terms, y, [unit], are_inputs=False)
        with_terms = _with_random_effect(with_terms, verdict.effect)
        # On a large table, the encoded effects of a category already hold its levels.
        are_needed |= verdict.matters if len(y) <= at.UNSTACKED else verdict.has_more_than_levels
    has_curves = any(effect.curves for effect in with_terms.request.table.metadata.effects)
    loses_curves = has_curves and not _takes_effects(design.request, y)
    if not (is_asked or has_series) and (loses_curves or not are_needed):
        return _with_encoding(design, encoder.with_effects)
    return _with_named_units(with_terms, units[:1])


def _levels_matter(request: Request, encoder: TableEncoder) -> bool:
    """Returns whether some category's levels show so plainly that no exact GP need test them."""
    rows, columns = encoder.table.inputs.cells.shape
    if not left_open(request).kernel_and_method or request.table.streams:
        return False
    if encoder.described and rows <= at.UNSTACKED and columns <= at.PILOT_COLUMNS:
        return True
    if not _takes_levels(request, encoder):
        return False
    return any(
        gain > auto.least_gain(rows, columns, is_described=name in encoder.described)
        for name, gain in encoder.gains_of_units.items()
    )


def _add_runs(design: Design, y: Array) -> Design | None:
    """Returns the design with an effect for runs of rows that belong together, if there are any.

    Where some columns tell the runs apart, a later row with the same values joins its run.
    """
    request, encoding, *_ = design
    takes_terms = _takes_effects(request, y) or auto.takes_levels(request)
    if request.table.metadata.codes or not (takes_terms and _seeks_groups(request, encoding)):
        return None
    cells = np.nan_to_num(encoding.as_new) if encoding.schema.has_effects else encoding.X
    runs = find_runs(cells, _widest(y), request.seed)
    time = encoding.schema.metadata.roles.time
    if runs is None or (time and are_days(cells[:, time.span[0]], runs)):
        return None
    traits = identifying_columns(cells, runs)
    if not traits:
        return _add_hidden_runs(design, runs, y)
    if encoding.schema.has_effects or not auto.keys_runs(request, cells, traits):
        return None
    spans = encoding.schema.spans
    columns = [j for j, span in enumerate(spans) if {*span} & {*traits}]
    verdict = _judge_columns(design, y, columns, are_inputs=True)
    if not verdict.matters:
        return None
    return _with_named_units(_with_random_effect(design, verdict.effect), columns, _GROUP)


def _add_hidden_runs(design: Design, runs: Positions, y: Array) -> Design | None:
    """Returns the design that has the runs as its groups, unless a smooth function will do."""
    encoding = design.encoding.with_groups(row_codes(runs.astype(float)))
    count = runs[-1] + 1
    note = (
        f"The rows come in {count:,} runs of about {len(runs) / count:.0f} whose errors agree, as "
        "those of one person do. A prediction is for a new group; to predict for known ones, add a "
        "column that names them."
    )
    schema = encoding.schema._with(notes=(*encoding.schema.notes, note))
    grouped = _with_encoding(design, encoding._replace(schema=schema))
    verdict = _judge_last_column(grouped, y, RandomEffect(hidden=True))
    if not verdict.matters:
        return None
    if design.request.traits.classes and not _takes_effects(design.request, y):
        # A level that no later row can name would only temper the chances, as held-out runs do.
        return design._replace(blocks=_break_up_half(runs, design.request.seed))
    grouped = grouped._replace(blocks=runs, units=UnitsOfRows(_GROUP, runs, are_named=False))
    return _with_random_effect(grouped, verdict.effect)


def _add_shared_numbers(design: Design, y: Array) -> Design:
    """Returns the design with an effect for rows that share their numbers, or with their blocks."""
    request, encoding, *_ = design
    shared = _shared_columns(request, encoding)
    if not shared:
        return design
    verdict = _judge_columns(design, y, shared, are_inputs=True)
    if verdict.matters:
        design = _with_named_units(design, shared, _GROUP)
    if verdict.matters and _takes_effects(request, y) and not encoding.schema.has_effects:
        return _with_random_effect(design, verdict.effect)
    groups = number_codes(row_codes(encoding.X[:, _positions(encoding, shared)]))
    if verdict.matters or auto.can_spare(groups):
        return design._replace(blocks=_break_up_half(groups, request.seed))
    return design


def _with_named_units(design: Design, columns: list[int], noun: str | None = None) -> Design:
    """Returns the design whose units, unless it has some, are the values of these columns."""
    encoding = design.encoding
    noun = noun or brief(encoding.schema.columns[columns[0]].name)
    numbers = number_codes(row_codes(encoding.X[:, _positions(encoding, columns)]))
    return design._replace(units=design.units or UnitsOfRows(noun, numbers, are_named=True))


def _check_groups(request: Request, encoding: Encoding, blocks: Positions | None) -> None:
    """Refuses a single group, and a `Group()` that could mean any of the categories."""
    if blocks is not None and not blocks.any():
        raise GaussureError("groups has one label only, so nothing shows how groups differ.")
    has_categories = any(column.kind == "category" for column in encoding.schema.columns)
    if blocks is None and has_categories and _has_bare_group(request.kernel):
        raise GaussureError("Group() does not say which labels to read; give columns= or groups=.")


def _units_without_term(encoding: Encoding, needs: ModelNeeds) -> list[int]:
    """Returns the positions of the units that no `Group` names, those with most levels first."""
    levels = {
        position: len(column.levels)
        for position, column in enumerate(encoding.schema.columns)
        if isinstance(column, Levels) and column.name not in needs.labels
    }
    return sorted(levels, key=lambda position: -levels[position])


def _seeks_groups(request: Request, encoding: Encoding) -> bool:
    """Returns whether the fit looks for groups that no column names."""
    is_closed = request.kernel or encoding.schema.image or request.table.streams
    return request.options.optimize and not is_closed


def _shared_columns(request: Request, encoding: Encoding) -> list[int]:
    """Returns the positions of numbers in which rows agree all at once, as a person's rows do."""
    schema = encoding.schema
    if not _seeks_groups(request, encoding):
        return []
    numbers = [j for j, column in enumerate(schema.columns) if column.kind == "number"]
    X = encoding.X if schema.is_plain else encoding.X[:, [schema.spans[j][0] for j in numbers]]
    return [numbers[j] for j in auto.shared_columns(X)]


def _judge_columns(design: Design, y: Array, columns: list[int], are_inputs: bool) -> Verdict:
    """Returns what the design gains from an effect for the rows that agree in these columns."""
    request, encoding, *_ = design
    names = encoding.schema.names
    effect = RandomEffect(tuple(names[j] if names else j for j in columns), inputs=are_inputs)
    return judge_effect(request, encoding.X, _widest(y), effect, _positions(encoding, columns))


def _judge_last_column(design: Design, y: Array, effect: RandomEffect) -> Verdict:
    """Returns the same for the groups whose codes end each row."""
    X = design.encoding.X
    return judge_effect(design.request, X, _widest(y), effect, [X.shape[1] - 1])


def _widest(y: Array) -> Array:
    """Returns the target that varies most, on which effects are tested."""
    return y[:, y.std(0).argmax()]


def _with_encoding(design: Design, encoding: Encoding) -> Design:
    """Returns the design for these encoded rows, with no random effect yet."""
    request = design.request.with_table(metadata=encoding.schema.metadata)
    return design._replace(request=request, encoding=encoding)


def _with_random_effect(design: Design, effect: RandomEffect) -> Design:
    metadata = design.request.table.metadata
    metadata = metadata._replace(effects=(*metadata.effects, effect))
    return design._replace(request=design.request.with_table(metadata=metadata))


def _positions(encoding: Encoding, columns: list[int]) -> list[int]:
    """Returns where the user's columns at these positions lie in an encoded row."""
    return [position for column in columns for position in encoding.schema.spans[column]]


def _break_up_half(groups: Positions, seed: int) -> Positions:
    """Returns blocks with half of the groups in single rows, to hold out new and known groups."""
    is_broken_up = numpy_generator(seed).random(groups.max() + 1) < 0.5
    return break_up(groups, is_broken_up[groups])


def _takes_effects(request: Request, y: Array) -> bool:
    return auto.takes_effects(request, len(y), y.shape[1] if request.traits.classes else 1)


def _takes_levels(request: Request, encoder: TableEncoder) -> bool:
    """Returns the same as `auto.takes_levels` will, once the request has the metadata."""
    image = encoder.table.inputs.metadata.image
    return auto.takes_levels(request) and not (encoder.has_places or image)


def _asks_for_groups(request: Request, groups: Array | None) -> bool:
    """Returns whether the user asked for a random effect.

    Then no category may be encoded by its effects. Those come from a level's other rows, so with
    the level's own mean they would reveal each row's target.
    """
    return groups is not None or auto.names_groups(request)


def _has_bare_group(kernel: Kernel | None) -> bool:
    """Returns whether the kernel has a `Group()` with no columns, which reads `groups=`."""
    return any(isinstance(term, Group) and term.columns is None for term in leaves(kernel))
