"""Targets that are never negative, and the two ways to keep their predictions so.

Counts near zero may get a likelihood of their own. Any other model is clipped at zero.
"""

import numpy as np
import torch
from torch import Tensor

from gaussure._auto import thresholds as at
from gaussure._auto.candidates import fit_to
from gaussure._auto.defaults import shorten_training, specify
from gaussure._auto.freedom import left_open
from gaussure._auto.kernels import ONE_SCALE
from gaussure._auto.kinds import Kind
from gaussure._auto.limits import limits_of
from gaussure._auto.scales import margin_of_scale
from gaussure._auto.select import Candidate, Judged
from gaussure._auto.state import Contest, Limits, Search, part
from gaussure._core.data import Rows, drop_missing_targets, each
from gaussure._core.run import Run
from gaussure._inference.settings import Request
from gaussure._inference.state import Fit
from gaussure._models.model import Model
from gaussure.likelihoods import NegativeBinomial
from gaussure.likelihoods._base import Observed
from gaussure.methods import Exact

# A likelihood for counts.


def _propose_pilots(search: Search, _: Run) -> list[Candidate[Fit]]:
    """Returns an exact GP on a sample under normal noise, and one for counts."""
    if not _may_be_counts(search):
        return []
    sample = search.target.sample(at.LOG_ROWS, search.request.seed)
    request = search.request.with_options(training=shorten_training(search.request))
    normal = specify(request, sample, ONE_SCALE, Exact())
    of_logs = ONE_SCALE._with(scaling="log")  # Under a log link, a power law is a plane in these.
    counted = specify(request._replace(likelihood=NegativeBinomial()), sample, of_logs, Exact())
    margin = margin_of_scale(sample)
    return [
        Candidate(fit_to(sample, normal)),
        Candidate(fit_to(sample, counted), margin=margin, vital=True),
    ]


def _may_be_counts(search: Search) -> bool:
    """Whether y is whole numbers from zero up, which no log scale can take.

    A weight would mean something else to a count. Large counts in a large table show so much of the
    function that they gain more from a stack.
    """
    is_open = search.freedom.limits and search.freedom.counts and search.limits == Limits()
    labels = search.target.labels()
    y = labels.y
    if not is_open or labels.weight is not None or len(y) < at.MIN_ROWS or y.min() != 0:
        return False
    needs_stack = search.kind is not Kind.SMALL and y.mean() > at.SCALE_STEPS
    return _are_whole(y) and len(y.unique()) > 2 and not needs_stack


def _keep_likelihood(search: Search, ranking: list[Judged[Fit]], run: Run) -> Search:
    """Counts get a search of their own, since they can share no network with other targets."""
    if ranking[0].fit.spec.traits.additive:
        return search
    request = search.request._replace(likelihood=NegativeBinomial())
    return search._replace(model=search.fit_model(request, search.target, run))


COUNTS = Contest(_propose_pilots, keep=_keep_likelihood, budget=part(0.15))


# A limit at zero.


@torch.no_grad()
def stop_at_zero(request: Request, model: Model, target: Rows) -> Model:
    """Returns the model clipped at zero, if it expects negative targets and the rows have none."""
    target = drop_missing_targets(target)
    y = target.labels().y
    low, high = model.observation.limits
    is_open = left_open(request).floor and model.history is None and low is None
    if not is_open or len(y) < at.MIN_ROWS or not 0 <= y.min() < at.FLOOR_REACH * y.std():
        return model
    values = y.unique()
    if len(values) < 3:  # Two values are classes, whose chance a floor alone would bias.
        return model
    if request.table.streams and limits_of(y).low is not None:
        return model  # It has tried no hurdle, and a floor under a pile would raise its mean.
    sample = each(target.sample(at.SEARCH_ROWS, request.seed).all(), Tensor.cpu)
    predicted = model.predict(sample.X.numpy(), Observed.of(sample))
    rounds_below_zero = -float(values.diff().min()) / 2
    expected = np.sum(predicted.cdf(rounds_below_zero))
    is_natural = y.min() == 0 or _are_whole(y)
    if expected < (at.NEGATIVE_COUNTS if is_natural else at.NEGATIVE_ROWS):
        return model
    return Model(model.latents, model.observation.unclipped).clip(0.0, high)


def _are_whole(y: Tensor) -> bool:
    return bool((y == y.round()).all())
