"""Classes, counts and the like: networks if the rows are many, and otherwise length scales."""

from collections.abc import Sequence

from gaussure._auto import thresholds as at
from gaussure._auto.candidates import if_best_is, train_from_best, train_on
from gaussure._auto.defaults import output_count, specify, suits_exact_gp, usual_kernel
from gaussure._auto.kernels import EACH_SCALE, ONE_SCALE, first_kernel
from gaussure._auto.select import Candidate, Judged, Maker, Trial
from gaussure._auto.stacks import embedding_width, grow_trees, leader_and_stack
from gaussure._auto.state import Contest, Search, lead
from gaussure._core.data import Rows
from gaussure._core.run import Run
from gaussure._inference.fit import finish, fit
from gaussure._inference.specification import Specification
from gaussure._inference.start import Bound, start_fit
from gaussure._inference.state import Fit
from gaussure.kernels import RBF, Deep, Kernel, Linear, Matern, Scaled, _cycles
from gaussure.methods import Basis, Exact, Fourier, Inducing
from gaussure.methods._neighbors.method import SPATIAL


def _propose_networks(search: Search, _: Run) -> list[Candidate[Fit]]:
    """Returns a short run of each network, and then a long run of the best."""
    specs = _specs(search)
    if not specs[0].model.kernel._trains:
        return []
    rows = search.rows
    options = search.request.options
    if options.training.epochs or not options.optimize:
        return [Candidate(train_on(rows, spec), share=0.9 / len(specs)) for spec in specs]
    short = [Candidate(_train_briefly(rows, spec), share=0.2) for spec in specs]
    long = [
        Candidate(train_on(rows, spec), when=if_best_is(spec.model.kernel), share=0.8)
        for spec in specs
    ]
    return [*short, *long]


def _train_briefly(rows: Rows, spec: Specification) -> Maker[Fit]:
    def make(trial: Trial[Fit]) -> Sequence[Fit] | None:
        trial.run.effort *= at.SHORT_RUN
        return train_on(rows, spec)(trial)

    return make


def _propose_kernels(search: Search, _: Run) -> list[Candidate[Fit]]:
    """Returns kernels with no network, each of which starts from the one before."""
    specs = _specs(search)
    shares = (0.9,) if len(specs) == 1 else (0.4, *[0.7] * (len(specs) - 1))
    return [
        Candidate(train_from_best(search.rows, spec), share=share)
        for spec, share in zip(specs, shares, strict=True)
    ]


def _finish_winner(search: Search, ranking: list[Judged[Fit]], run: Run) -> Search:
    """The winner is finished and leads. Others that trained on all the rows are its rivals."""
    winner, *others = (judged.fit for judged in ranking)
    rivals = tuple(other for other in others if other.training_places is None)
    return search._replace(leading_fit=finish(winner, run), rivals=rivals)


def _propose_stack(search: Search, run: Run) -> list[Candidate[Fit]]:
    """Returns a classifier's blend with trees, if they help."""
    is_open = search.request.traits.classes and search.freedom.kernel_and_method
    if not is_open or len(search.rows) < at.BLEND_ROWS or search.rows.columns == 1:
        return []
    members = [search.leader, *search.members, *_fit_plane(search, run.part(0.3))]
    trees = grow_trees(members, run)
    if trees is None and len(members) == 1:
        return []
    return leader_and_stack(members, trees, at.CLASS_STACK)


def _fit_plane(search: Search, run: Run) -> list[Fit]:
    """Returns a logistic regression with a variance for each slope, so that few slopes are large.

    A network or a small basis buries a weak signal in its other columns.
    """
    leader = search.leader
    is_wide = search.rows.columns > at.BINNED_COLUMNS
    if isinstance(leader.method, Exact) or is_wide or run.left_to_train <= 0:
        return []
    spec = specify(search.request, search.rows, Scaled(Linear()), Basis())
    return fit(spec.with_search(rough=True, gated=True), [search.rows], run, leader.split)


def _specs(search: Search) -> list[Specification]:
    request = search.request
    # Taking exclusive classes as independent makes their posterior too unsure.
    is_exclusive = request.traits.classes == "exclusive"
    tempers = is_exclusive and request.options.optimize and request.kernel is None
    return [
        specify(request, search.rows, kernel).with_search(tempers=tempers)
        for kernel in _kernels(search)
    ]


def _kernels(search: Search) -> list[Kernel]:
    request = search.request
    columns = search.rows.columns
    if request.kernel is not None:
        return [request.kernel]
    if _suits_network(search):
        return _deep_kernels(search)
    if not isinstance(request.method, Exact | Inducing | None):
        return [usual_kernel(request, search.rows)]
    if request.options.optimize and columns > 1:
        return _scaled_kernels(search)
    seasons = _calendar_kernel(search) if search.is_timeline else None
    return [seasons or Matern()]


def _scaled_kernels(search: Search) -> list[Kernel]:
    """A count often follows a power of a skewed column, as claims do the number of policies."""
    if search.rows.columns > at.LINKED_ARD_COLUMNS:
        return [ONE_SCALE]
    logged = first_kernel(search.rows, logs=search.request.traits.link == "log")
    return [ONE_SCALE, EACH_SCALE] if logged is EACH_SCALE else [ONE_SCALE, EACH_SCALE, logged]


def _suits_network(search: Search) -> bool:
    request = search.request
    rows = search.rows
    return (
        request.options.optimize
        and isinstance(request.method, Fourier | None)
        and not request.traits.censoring  # Beyond a bound, a network is confidently wrong.
        and rows.columns > SPATIAL
        and not suits_exact_gp(len(rows), output_count(rows))
        and _count_events(rows) * output_count(rows) >= at.NETWORK_EVENTS
    )


def _count_events(rows: Rows) -> int:
    """Returns the number of rows whose target is not the usual one."""
    y = rows.labels().y.view(len(rows), -1)
    return int((y != y.median(0).values).any(1).sum())


def _deep_kernels(search: Search) -> list[Kernel]:
    """Returns a wide network, and a narrow one on binned columns."""
    wide = Deep(RBF(), dim=embedding_width(output_count(search.rows)), hidden=(256, 256, 128))
    if search.rows.columns > at.BINNED_COLUMNS or search.request.table.metadata.image:
        return [wide]
    return [wide, wide._with(scaling="bins", hidden=(64, 64))]


def _calendar_kernel(search: Search) -> Kernel | None:
    """Returns the calendar's seasons, with sizes from the rows' first sites."""
    spec = specify(search.request, search.rows, RBF(), Exact())
    untrained = start_fit(spec, Bound(RBF(), Exact(), learns=False), search.rows)
    return _cycles.calendar(untrained.sites)


NETWORKS = Contest(_propose_networks, keep=_finish_winner)
KERNELS = Contest(_propose_kernels, keep=_finish_winner)
STACK = Contest(_propose_stack, keep=lead)
