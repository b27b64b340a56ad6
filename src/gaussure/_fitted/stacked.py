"""Several fitted GPs, and the gate that combines them."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from gaussure._core.data import Rows
from gaussure._core.linalg import root
from gaussure._fitted.base import Fitted
from gaussure._fitted.committee import KFoldEnsemble
from gaussure._fitted.fence import Extrapolation
from gaussure._fitted.single import Fit
from gaussure.methods._base import Certificate, Draws, Method

_MAX_COLUMNS = 32
# From 3 up, the mean ± 1.96 std of a t covers between 94.6% and 95.8%, as users expect.
_LEAST_DF = 3.0


class Stacked(Fitted, tag="Stacked"):
    fits: tuple[Fit, ...]
    recipe: Method
    gate: KFoldEnsemble
    offset: Tensor  # what is added to the gate's outputs
    unit: float  # the target's variance
    fence: Extrapolation
    stray: tuple[float, float]
    _heavy_throughout = True

    @property
    def members(self) -> tuple[Fitted, ...]:
        return self.fits

    @property
    def lead(self) -> Fit:
        return self.fits[0]

    @property
    def method(self) -> Method:
        return self.recipe

    @property
    def guarantee(self) -> Certificate:
        theirs = dict.fromkeys(f"{fit.method!r}: {fit.certificate}" for fit in self.fits)
        reason = f"a Stack has no one exact GP. Its members have their own. {' '.join(theirs)[:-1]}"
        if all(fit.certificate.kind == "exact" for fit in self.fits):
            reason = "a Stack has no one exact GP, though each of its members is exact"
        return Certificate("none", reason, self.lead.certificate.rows, self.lead.certificate.rank)

    @property
    def _stray(self) -> tuple[float, float]:
        return self.stray

    def _moments(self, x: Tensor) -> Tensor:
        return self._gated(x)[0]

    def _gated(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The stack's moments, and the leader's."""
        clues = [fit.clues(x) for fit in self.fits]
        return self._combined(x, clues), clues[0]

    def _combined(self, x: Tensor, clues: list[Tensor]) -> Tensor:
        """Far from the data, precisions replace the gate."""
        outputs = self.gate(gate_inputs(x, clues, self.unit)) + self.offset
        moments = torch.stack([own[:, :3] for own in clues], 1)
        plain = torch.nn.functional.pad(-moments[..., 1:].sum(2).clamp_min(1e-300).log(), (0, 2))
        outputs = outputs.lerp(plain, self.fence.outside(x)[:, None])
        return torch.stack(blend(moments, outputs), 1)

    def _left_out(self, rows: Rows) -> Tensor:
        whole = [rows.all().X, *(fit.left_out_clues(rows) for fit in self.fits)]
        parts = zip(*(own.split(4096) for own in whole), strict=True)
        return torch.cat([self._combined(x, clues) for x, *clues in parts])

    def updated(self, rows: Rows, seed: int) -> Self:
        return self._with(fits=tuple(fit.updated(rows, seed) for fit in self.fits))

    def _stretch(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The shift and factor that give the leader's function the stack's mean and variance."""
        own, lead = self._gated(x)
        live = lead[:, 1] > 1e-14 * self.unit
        factor = root(own[:, 1] / lead[:, 1].where(live, torch.inf))
        return own[:, 0] - factor * lead[:, 0], factor

    def _covariance(self, x: Tensor) -> Tensor:
        factor = self._stretch(x)[1]
        return self.lead._covariance(x) * factor * factor[:, None]

    def draws(self, count: int, seed: int) -> Draws:
        inner = self.lead.draws(count, seed)

        def at(x: Tensor) -> Tensor:
            shift, factor = self._stretch(x)
            return shift[:, None] + factor[:, None] * inner.at(x)

        return Draws(at, inner.rank)


class Blend(NamedTuple):
    mean: Tensor
    latent: Tensor
    noise: Tensor
    df: Tensor


def blend(moments: Tensor, outputs: Tensor) -> Blend:
    """From the members' (n, k, 3), and a logit for each with a log factor and the tails."""
    weights = outputs[..., :-2].softmax(-1)
    mean, latent, noise = (weights[..., None] * moments).sum(-2).unbind(-1)
    factor = outputs[..., -2].clamp(-20, 20).exp()
    return Blend(
        mean, latent * factor, noise * factor, _LEAST_DF + 60 * (outputs[..., -1] - 3).sigmoid()
    )


def gate_inputs(x: Tensor, clues: list[Tensor], unit: float) -> Tensor:
    """Each member's mean, its distance from the others and its doubts; and narrow rows."""
    means = torch.stack([own[:, 0] for own in clues], 1) / unit**0.5
    gaps = means - means.mean(1, keepdim=True)
    doubts = [
        own[:, 1:] / own.new_tensor([unit, unit, 1, unit, 1 / unit])[: own.shape[1] - 1]
        for own in clues
    ]
    sizes = (torch.cat([gaps.square(), *doubts], 1).clamp_min(0) + 1e-12).log()
    return torch.cat([means, gaps, sizes, *([x] if x.shape[1] <= _MAX_COLUMNS else [])], 1)
