"""The partner of a smooth exact GP: a Laplacian kernel on ranks, which follows steps as trees do.

The evidence gives all the weight to one of two kernels, though both are wrong on a real table and
err in different ways. So left-out rows weigh these two, as in stacking (Yao et al., 2018).
"""

import numpy as np
from scipy import special

from gaussure._auto import thresholds as at
from gaussure._auto.defaults import shorten_training, specify
from gaussure._auto.select import Candidate, Judged, Trial
from gaussure._auto.state import Contest, Search, part
from gaussure._core.data import Array
from gaussure._core.run import Run
from gaussure._inference.fit import fit
from gaussure._inference.state import Fit
from gaussure.kernels import Laplacian, Scaled, Sloped
from gaussure.methods import Exact

STEPS = Scaled(Sloped(Laplacian()))  # Its plane carries a trend on past the rows.
_SHARES = np.linspace(0.025, 0.975, 20)


def _propose(search: Search, run: Run) -> list[Candidate[Fit]]:
    """In one column it would be a Matérn, which the search has tried."""
    leader = search.leader
    is_open = search.freedom.kernel_and_method and search.request.options.tolerance is None
    has_size = len(search.rows) >= at.MIN_ROWS and 1 < search.rows.columns <= at.ARD_COLUMNS
    if not (is_open and has_size and isinstance(leader.method, Exact)) or run.left_to_train <= 0:
        return []
    request = search.request.with_options(training=shorten_training(search.request))
    spec = specify(request, search.rows, STEPS, Exact())
    spec = spec.with_model(likelihood=leader.spec.model.likelihood)
    spec = spec.with_options(max_rows=min(spec.options.max_rows or at.SMALL, at.PARTNER_ROWS))
    spec = spec.with_search(tempers=leader.spec.search.tempers)

    def make(trial: Trial[Fit]) -> list[Fit]:
        return fit(spec, [search.rows], trial.run)

    return [Candidate(make, share=1.0)]


def _keep(search: Search, ranking: list[Judged[Fit]], _: Run) -> Search:
    partner = ranking[0].fit
    share = _weigh(_left_out(search.leader), _left_out(partner))
    if share < at.PARTNER_SHARE:
        return search
    return search._replace(members=(partner,), partner_share=share)


def _left_out(fit: Fit) -> Array:
    """Returns each row's log density, less its share of what the hyperparameters gained from it."""
    rows = fit.left_out(fit.validation_places(at.VALIDATED))
    return rows.log_density - fit.laplace.fitted / len(fit.rows)


def _weigh(leader: Array, partner: Array) -> float:
    """Returns the posterior mean of the partner's share in a mixture, under a uniform prior."""
    shares = _SHARES[:, None]
    mixed = np.logaddexp(np.log1p(-shares) + leader, np.log(shares) + partner)
    return float(special.softmax(mixed.sum(1)) @ _SHARES)


PARTNER = Contest(_propose, keep=_keep, budget=part(0.5), optional=True)
