"""Withdraws the certificates that the first release gave wrongly. Predictions do not change."""

import zlib
from typing import Any

import torch

from gaussure._core.data import Data
from gaussure._estimators.state import State
from gaussure._fitted.base import Fitted
from gaussure._fitted.logged import Logged
from gaussure._fitted.single import Fit
from gaussure._fitted.stacked import Stacked
from gaussure.methods import Toeplitz
from gaussure.methods._base import Certificate
from gaussure.methods._grids.layout import allowed_miss
from gaussure.methods._grids.structured import StructuredPosterior, displacement

SUSPECT = ("Kronecker", "Toeplitz", "VaryingNoise")


def corrected(state: State) -> State:
    def each(model: Fitted) -> Any:
        if isinstance(model, Logged):
            return model._with(inner=each(model.inner))
        if isinstance(model, Stacked):
            return model._with(fits=tuple(map(each, model.fits)))
        return _corrected(model, state) if isinstance(model, Fit) else model

    return state._with(fits=tuple(map(each, state.fits)))


def _corrected(fit: Fit, state: State) -> Fit:
    old, posterior = fit.certificate, fit.posterior
    if old.kind == "none":
        return fit
    if fit.shape is not None and not fit.one_noise:
        reason = "this file's posterior used another noise than it reports; fit again to renew it"
        return fit._with(certificate=Certificate("none", reason, old.rows, old.rank))
    if isinstance(posterior, StructuredPosterior) and posterior.moved is None:
        posterior = posterior._with(moved=_worst_displacement(posterior, state))
        new = posterior.certificate(old.rows)._with(tolerance=old.tolerance)
        return fit._with(posterior=posterior, certificate=new)
    return fit


def _worst_displacement(posterior: StructuredPosterior, state: State) -> float:
    """Zero if the rows' checksum is that of the cells, or if no allowed move could matter."""
    axis, seen = posterior.axes[0], posterior.precision > 0
    if not isinstance(posterior.method, Toeplitz) or len(axis) == 1:
        return 0.0
    if state.digest and state.digest[0] == zlib.crc32(axis[seen].cpu().numpy().tobytes()):
        return 0.0
    shift, noise = allowed_miss(axis, axis[1] - axis[0]).view(1, 1), 1 / posterior.precision.sum()
    worst = Data(shift, shift[0], shift.new_full((1,), torch.inf), noise)
    moved = displacement(posterior.model, worst, 0 * shift)
    return moved if moved > 1e-3 else 0.0
