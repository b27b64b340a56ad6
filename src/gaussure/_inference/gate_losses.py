"""What a stack's gate minimises, with its gradient in the gate's outputs."""

import math
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gaussure._core.data import Array, Data, Marginals, each
from gaussure._inference.kfold import t_loss
from gaussure._models.networks import Gate

_COVERAGE = 6.0  # the weight of the pinball loss


class HeavyTails:
    """Minus the log density of a t with outliers, the squared error, and a pinball loss.

    A t alone cares little for large errors, or for what its 95% intervals cover.
    """

    def __init__(
        self, gate: Gate, data: Data, members: list[Marginals], outliers: tuple[float, float]
    ) -> None:
        def side_by_side(parts: list[Tensor]) -> Array:
            return torch.stack(parts).numpy(force=True)

        self.gate, (self.chance, self.added) = gate, outliers
        self.errors = side_by_side([data.y - f.mean for f in members])
        own = data._replace(noise=None)
        self.variances = side_by_side([f.variance + own.total_noise(f.noise) for f in members])
        self.known = data.total_noise(0 * data.y).numpy(force=True) + 1e-20 * gate.unit

    def log_density(self, outputs: Array) -> Array:
        return self._terms(outputs, np.arange(len(outputs)))[0]

    def __call__(self, outputs: Array, which: Any) -> tuple[Array, Array]:
        density, others, gradient = self._terms(outputs, which)
        return others - density, gradient

    def _terms(self, outputs: Array, which: Any) -> tuple[Array, Array, Array]:
        """`Gate.blend` and the losses, and then the same way back."""
        *logits, log_factor, tail = np.moveaxis(outputs + self.gate.offset.numpy(force=True), -1, 0)
        weights = special.softmax(np.stack(logits, -2), -2)
        errors, variances = self.errors[:, which], self.variances[:, which]
        error, blend = (weights * errors).sum(-2), (weights * variances).sum(-2)
        factor, (least, width, middle) = np.exp(log_factor.clip(-20, 20)), self.gate.tails
        variance, rise = blend * factor + self.known[which], special.expit(tail - middle)
        df, square = least + width * rise, error * error

        usual, by_error, by_log = t_loss(error, variance, df)
        constant, slope = _t_constant(df)
        by_df = np.log1p(square / (variance * (df - 2))) / 2 + by_log / (df - 2) + slope
        usual, wide = math.log1p(-self.chance) - usual - constant, variance + self.added
        outlier = math.log(self.chance) - (square / wide + np.log(math.tau * wide)) / 2
        share = np.exp(usual - (density := np.logaddexp(usual, outlier)))
        by_error = share * by_error + (1 - share) * error / wide + 2 * error / self.added
        by_log = share * by_log + (1 - share) * (1 - square / wide) * variance / (2 * wide)

        # The t's 97.5% point, by the Cornish–Fisher series.
        point = 1.96 + (2.372 + (2.823 + 2.556 / df) / df) / df
        falls = (2.372 + (5.646 + 7.668 / df) / df) / (df * df * point) - 1 / (df * (df - 2))
        reach = np.abs(error) / (point * np.sqrt(variance * (1 - 2 / df)))
        beyond = np.log(reach + 1e-9)
        others = square / self.added + _COVERAGE * (beyond.clip(0, 3) - 0.05 * beyond)
        pull = _COVERAGE * (((beyond > 0) & (beyond < 3)) - 0.05) * reach / (reach + 1e-9)
        by_error += pull / np.where(error == 0, 1, error)
        by_blend = (by_log - pull / 2) * factor / variance

        by_weights = by_error[..., None, :] * (errors - error[..., None, :])
        by_weights += by_blend[..., None, :] * (variances - blend[..., None, :])
        by_tail = (share * by_df + pull * falls) * width * rise * (1 - rise)
        by_outputs = *np.moveaxis(weights * by_weights, -2, 0), by_blend * blend, by_tail
        return density, others, np.stack(by_outputs, -1)


def _t_constant(df: Array) -> tuple[Array, Array]:
    """What `t_loss` leaves out, log B(df/2, ½), and its derivative. They err by under 1e-4."""
    u = 1 / df
    v = u * u
    value = np.log(math.tau * u) / 2 + u * (
        1 / 4 - v * (1 / 24 - v * (1 / 20 - v * 17 / 112 / 1.4))
    )
    return value, -u / 2 - v * (1 / 4 - v * (1 / 8 - v * (1 / 4 - v * 17 / 16 / 1.4)))


class UnderLikelihood:
    """Minus the log predictive density of the blend, under the members' own likelihood."""

    def __init__(self, gate: Gate, data: Data, members: list[Marginals], likelihood: Any) -> None:
        self.gate, self.data, self.members, self.likelihood = gate, data, members, likelihood

    def log_density(self, outputs: Array) -> Array:
        return -self(outputs, np.arange(len(outputs)))[0]

    @torch.enable_grad()
    def __call__(self, outputs: Array, which: Any) -> tuple[Array, Array]:
        leaf, rows = self.gate.offset.new_tensor(outputs).requires_grad_(), torch.tensor(which)
        f = self.gate.blend([member.take(rows) for member in self.members], leaf + self.gate.offset)
        data = each(self.data.take(rows), lambda part: torch.cat([part] * leaf.shape[:-2].numel()))
        flat = Marginals(f.mean.reshape(data.y.shape), f.variance.reshape(data.y.shape))
        losses = -self.likelihood._counted(data, self.likelihood._log_predictive(data, flat))
        (gradient,) = torch.autograd.grad(losses.sum(), leaf)
        return losses.view(leaf.shape[:-1]).numpy(force=True), gradient.numpy(force=True)
