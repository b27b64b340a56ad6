"""Which choices the user left to "auto". This is the one place that decides it."""

from typing import NamedTuple

from gaussure._core.parameters import Fixed
from gaussure._inference.settings import Request
from gaussure._inference.specification import Training
from gaussure.likelihoods import Censored, Gaussian
from gaussure.methods import Exact, Stack, StateSpace


class Freedom(NamedTuple):
    """Each field says whether the search may make one choice."""

    kernel_and_method: bool  # both of them
    every_part: bool  # the kernel, the method and the likelihood, with no tolerance to meet
    noise: bool  # a heavy or a varying one, or that of a stack
    scale: bool  # the log or the logit of the target
    lifetimes: bool  # the scale and the likelihood of a target with censored rows
    limits: bool  # a hurdle or censoring where the target piles up
    floor: bool  # a limit at zero, for a target that is never negative
    coupling: bool  # one model of several targets
    components: bool  # models of the principal components of many targets
    spatial_method: bool  # one for maps, grids and long series
    network: bool  # a kernel with one, which the user may also have named
    exact_method: bool  # the exact GP, on more rows than would get it otherwise
    effects: bool  # terms for groups, in the kernel of an exact GP
    stations: bool  # the additive model of places that are measured again and again
    levels: bool  # the same terms beside any other model
    series: bool  # the structural model of dated series
    drift: bool  # a term for what changes after the last date, beside any model but that one
    counts: bool  # a likelihood for counts, in a table or in those of its series that have them


def left_open(request: Request) -> Freedom:
    """Returns what the request leaves open. `optimize=False` and each named part close some."""
    optimize = request.options.optimize
    any_kernel = request.kernel is None
    any_method = request.method is None
    any_likelihood = request.likelihood is None
    no_tolerance = request.options.tolerance is None
    in_memory = not request.table.streams
    constant_mean = request.mean == "constant"

    nothing_named = optimize and any_kernel and any_method and any_likelihood
    any_default = nothing_named and no_tolerance and constant_mean
    whole_default = any_default and in_memory
    # Numbers that the user gave are in the target's own units.
    any_units = request.mean != "zero" and not request.table.known_errors
    may_be_exact = no_tolerance and in_memory and not request.has_network
    usual_training = optimize and request.options.training == Training()
    all_measured = not request.table.censored  # Else a later row differs by its shorter follow-up.
    suits_series = in_memory and all_measured and constant_mean and request.transform != "logit"
    traits = request.traits
    has_one_function = not (traits.varies or traits.hurdle or traits.classes)
    interpolates = request.likelihood in (Gaussian(0), Gaussian(Fixed(0)))
    has_place_for_levels = traits.additive or traits.hurdle or traits.link is not None
    any_parts = optimize and any_kernel and any_method
    is_plainly_censored = request.table.censored and request.likelihood == Censored()
    method = request.method
    takes_any_noise = method is None or isinstance(method, Exact | Stack) or method._traits.streams
    return Freedom(
        kernel_and_method=any_parts,
        every_part=nothing_named and no_tolerance,
        noise=any_likelihood and no_tolerance,
        scale=nothing_named and any_units and request.scale == "auto",
        lifetimes=any_parts and is_plainly_censored and any_units and request.scale == "auto",
        limits=whole_default and request.scale == "auto",
        floor=any_default and request.scale == "auto",
        coupling=whole_default,
        components=whole_default and not request.table.known_errors and not request.table.series,
        spatial_method=optimize and any_method and not request.has_network,
        network=optimize and (any_method and no_tolerance if any_kernel else request.has_network),
        exact_method=may_be_exact and any_method,
        effects=optimize and may_be_exact and isinstance(request.method, Exact | None),
        stations=(
            optimize
            and any_kernel
            and any_method
            and no_tolerance
            and in_memory
            and not traits.classes
        ),
        levels=optimize and no_tolerance and in_memory and takes_any_noise and has_place_for_levels,
        drift=optimize and all_measured and request.table.series is None,
        counts=any_likelihood and no_tolerance and any_units and request.scale == "auto",
        series=(
            usual_training
            and suits_series
            and any_kernel
            and has_one_function
            and not interpolates
            and not request.monotonic
            and isinstance(request.method, StateSpace | None)
        ),
    )
