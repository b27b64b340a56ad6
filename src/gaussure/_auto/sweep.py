"""The certificates that a fitted kernel would have had at other ranks. Nothing is trained."""

from collections.abc import Iterator

import torch

from gaussure._auto.tolerance import certified
from gaussure._core.data import Data, Rows, as_tensor
from gaussure._core.errors import GaussureError, brief
from gaussure._fitted.base import Fitted
from gaussure._fitted.logged import logarithm
from gaussure.methods import Fourier, Inducing, Mercer
from gaussure.methods._base import Certificate, Method
from gaussure.methods._finite import FiniteMethod

_FAMILIES = (Inducing, Mercer, Fourier)


def family(fit: Fitted, asked: Method | None) -> FiniteMethod:
    """The one asked for, or the model's own if that has a rank to vary, or else `Inducing`."""
    found = asked or (fit.method if isinstance(fit.method, _FAMILIES) else Inducing())
    if not isinstance(found, _FAMILIES):
        raise GaussureError(
            f"{brief(found)} has no rank to vary; use Inducing, Mercer, Fourier or Fastfood."
        )
    return found


@torch.no_grad()
def certificates(
    fit: Fitted, batch: Data, family: FiniteMethod, ranks: list[int], seed: int
) -> Iterator[Certificate]:
    """Those that have a bound, until the basis stops growing."""
    rows, model = _as_conditioned(fit, batch), fit.lead.posterior.model._with(basis=None)
    for rank in ranks:
        method = family._with(rank=rank + -rank % family._rank_step)
        method._check(model, rows)
        found = certified(method, model, rows, None, seed).certificate
        if found.kl is not None:
            yield found
        if found.rank < rank:
            return


def _as_conditioned(fit: Fitted, batch: Data) -> Rows:
    """The rows as a method sees them: embedded, on the model's scale and less its trend."""
    lead, X, weight = fit.lead, batch.X.cpu().numpy(), batch.weight
    if lead.shape is not None:
        noise = as_tensor(lead.by_chunk(X, lead.clues)[:, 2], lead.device)
        usual = lead.posterior.model.likelihood.variance
        weight = usual / (noise if weight is None else noise / weight)
    batch = batch._replace(X=as_tensor(lead.by_chunk(X, lead.embed), lead.device), weight=weight)
    if fit.transform == "log":
        if batch.y.min() <= 0:
            raise GaussureError("This model takes the log of y; pass rows where y is above zero.")
        batch = logarithm(batch)
    return Rows(batch._replace(y=batch.y - as_tensor(lead.by_chunk(X, lead.trend), lead.device)))
