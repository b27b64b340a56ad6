"""Likelihoods under which y is not the function plus noise: classes and counts.

A batch has y of shape (n, outputs), one column for each latent function. Its weights count rows
more or less than once, and `known` is a part of the latent value that is given, as log exposure is.
"""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gaussure._core.data import Data
from gaussure._core.errors import GaussureError, brief
from gaussure._core.parameters import Hyper, hyper
from gaussure.likelihoods._base import Likelihood


class Expected(NamedTuple):
    """E log p(y | f) for each row, and E of its slope and of minus its curvature in each f."""

    value: Tensor
    slope: Tensor
    curvature: Tensor


class Linked(Likelihood):
    """A subclass needs only `_log_density`, which must be concave in f. Quadrature serves it."""

    laplace: bool = dataclasses.field(default=False, kw_only=True)
    _step: ClassVar[float] = 1.0  # the share of a Newton step that does not overshoot
    _size: ClassVar[float] = 4.0  # the variance that a kernel starts from

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.laplace, bool):
            raise GaussureError(f"laplace must be True or False, not {brief(self.laplace)}.")

    def _log_density(self, y: Tensor, f: Tensor) -> Tensor:
        """From f of shape (..., n, outputs), to terms that add up over the last axis."""
        raise NotImplementedError

    def _check_targets(self, y: Tensor) -> None:
        """Refuses targets (n,) of a regression that it has no density for."""

    def _level(self, batch: Data) -> Tensor:
        """The constant f, of shape (outputs,), that suits these rows."""
        return batch.y.new_zeros(batch.y.shape[1])

    def _guess(self, y: Tensor, f: Tensor) -> Tensor:
        """Where Newton's method should start, if the prior mean is f."""
        return f

    def _nodes(self, outputs: int, fine: bool) -> tuple[Tensor, Tensor]:
        """Points (k, 1, outputs or 1) and weights (k,) for means over a standard normal."""
        # Unlike Gauss–Hermite, the trapezoid rule still resolves a link when the std is large.
        z = torch.linspace(-6.5, 6.5, 261 if fine else 101, dtype=torch.float64)
        return z[:, None, None], (-z.square() / 2).softmax(0)

    def _slopes(self, y: Tensor, f: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            f = f.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self._log_density(y, f).sum(), f, create_graph=True)
            return slope.detach(), -torch.autograd.grad(slope.sum(), f)[0]

    def _expected(self, y: Tensor, mean: Tensor, variance: Tensor) -> Expected:
        def averaged(y: Tensor, f: Tensor, weights: Tensor) -> Tensor:
            parts = self._log_density(y, f).sum(2, keepdim=True), *self._slopes(y, f)
            return torch.cat([torch.tensordot(weights, part, 1) for part in parts], 1)

        whole = self._by_block(averaged, y, mean, variance, fine=False)
        return Expected(whole[:, 0], *whole[:, 1:].chunk(2, 1))

    def _log_predictive(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """log E p(y | f) for each row."""

        def mixed(y: Tensor, f: Tensor, weights: Tensor) -> Tensor:
            return (self._log_density(y, f) + weights.log()[:, None, None]).logsumexp(0).sum(1)

        return self._by_block(mixed, y, mean, variance, fine=False)

    def _by_block(
        self, answer: Any, y: Tensor, mean: Tensor, variance: Tensor, fine: bool
    ) -> Tensor:
        z, weights = (t.to(mean.device) for t in self._nodes(mean.shape[1], fine))
        if not variance.any():
            z, weights = 0 * z[:1], weights.new_ones(1)
        size = max(2**17 // (len(z) * mean.shape[1]), 1)
        blocks = zip(*(t.split(size) for t in (y, mean, variance.sqrt())), strict=True)
        return torch.cat([answer(own, centre + std * z, weights) for own, centre, std in blocks])


class Classes(Linked):
    def _link(self, f: Tensor) -> Tensor:
        raise NotImplementedError

    def _slopes(self, y: Tensor, f: Tensor) -> tuple[Tensor, Tensor]:
        chance = self._link(f)
        return y - chance, chance * (1 - chance)

    def _probabilities(self, mean: Tensor, variance: Tensor) -> Tensor:
        """(n, outputs), with the latent functions integrated out."""

        def averaged(_: Tensor, f: Tensor, weights: Tensor) -> Tensor:
            return torch.tensordot(weights, self._link(f), 1)

        return self._by_block(averaged, mean, mean, variance, fine=True)

    def _band(self, mean: Tensor, variance: Tensor, level: float) -> Tensor:
        """(n, outputs, 2): central intervals for the probabilities themselves."""
        z, ends = (
            _mirrored(256, mean.shape[1]).to(mean),
            mean.new_tensor([1 - level, 1 + level]) / 2,
        )
        blocks = zip(mean.split(64), variance.sqrt().split(64), strict=True)
        parts = [self._link(centre + std * z[:, None]).quantile(ends, 0) for centre, std in blocks]
        return torch.cat(parts, 1).movedim(0, 2)


class Bernoulli(Classes, tag="Bernoulli"):
    """Yes or no, with probability 1 / (1 + exp(−f)): two classes, or each of several labels.

    The posterior is the normal one nearest to the truth, by variational inference. With
    `laplace=True` it is Laplace's approximation, which scikit-learn uses, and which is too unsure
    of classes that are easy to tell apart.

    >>> Bernoulli(laplace=True)
    Bernoulli(laplace=True)
    """

    def _log_density(self, y: Tensor, f: Tensor) -> Tensor:
        return functional.logsigmoid((2 * y - 1) * f)

    def _link(self, f: Tensor) -> Tensor:
        return f.sigmoid()

    def _level(self, batch: Data) -> Tensor:
        return _shares(batch).logit()


class Categorical(Classes, tag="Categorical"):
    """One of several classes, by the softmax of a latent function for each.

    They share a kernel, and their posteriors are taken as independent. `laplace` is as in
    `Bernoulli`.

    >>> Categorical()
    Categorical()
    """

    _step = 0.7  # Every function moves as if the others stood still.

    def _log_density(self, y: Tensor, f: Tensor) -> Tensor:
        return (y * f.log_softmax(-1)).sum(-1, keepdim=True)

    def _link(self, f: Tensor) -> Tensor:
        return f.softmax(-1)

    def _expected(self, y: Tensor, mean: Tensor, variance: Tensor) -> Expected:
        """With one exponential for each node and class, which is most of the time of a fit."""

        def averaged(y: Tensor, f: Tensor, _: Tensor) -> Tensor:
            f -= f.amax(2, keepdim=True)
            own, total = (y * f.mean(0)).sum(1, keepdim=True), f.exp_().sum(2, keepdim=True)
            chance = f.div_(total).mean(0)
            return torch.cat(
                [own - total.log().mean(0), y - chance, chance - f.square_().mean(0)], 1
            )

        whole = self._by_block(averaged, y, mean, variance, fine=False)
        return Expected(whole[:, 0], *whole[:, 1:].chunk(2, 1))

    def _level(self, batch: Data) -> Tensor:
        return (logs := _shares(batch).log()) - logs.mean()

    def _nodes(self, outputs: int, fine: bool) -> tuple[Tensor, Tensor]:
        z = _mirrored(128 if fine else 32, outputs)
        return z[:, None], z.new_full((len(z),), 1 / len(z))


class Poisson(Linked, tag="Poisson"):
    """Counts whose mean is exposure · exp(f + e). The kernel is on that log scale.

    e is normal and differs in each row, for counts that vary more than a Poisson's do. Its
    `variance` is fitted if unset, or is zero under `optimize=False`; `Fixed(0)` leaves it out.
    `laplace` is as in `Bernoulli`.

    >>> Poisson(variance=0.1)
    Poisson(variance=0.1)
    """

    variance: Hyper = hyper("noise")
    _size = 1.0

    def _log_density(self, y: Tensor, f: Tensor) -> Tensor:
        return y * f - f.clamp_max(200).exp() - (y + 1).lgamma()

    def _check_targets(self, y: Tensor) -> None:
        if (bad := (y < 0) | (y != y.round()) | (y > 2**52)).any():
            raise GaussureError(
                f"Poisson needs counts, which are whole numbers of 0 or more, and one target is "
                f"{float(y[bad][0]):g}; for a rate, give the count as y and its divisor as "
                "exposure."
            )

    def _expected(self, y: Tensor, mean: Tensor, variance: Tensor) -> Expected:
        rate = (mean + variance / 2).clamp_max(200).exp()
        return Expected((y * mean - rate - (y + 1).lgamma()).sum(1), y - rate, rate)

    def _level(self, batch: Data) -> Tensor:
        weight = batch.y.new_ones(len(batch.y)) if batch.weight is None else batch.weight
        exposure = weight.sum() if batch.known is None else weight @ batch.known.exp()
        return ((weight @ batch.y).clamp_min(weight.min() / 2) / exposure).log()

    def _guess(self, y: Tensor, f: Tensor) -> Tensor:
        return (y + f.exp().clamp_max(1) / 2).log()


def _shares(batch: Data) -> Tensor:
    """How often each output is 1. None is quite never or always."""
    weight = batch.y.new_ones(len(batch.y)) if batch.weight is None else batch.weight
    least = weight.min() / weight.sum() / 2
    return (weight @ batch.y / weight.sum()).clamp(least, 1 - least)


@functools.lru_cache(maxsize=8)
def _mirrored(pairs: int, outputs: int) -> Tensor:
    """Normal points and their mirror images. Every axis has the same evenly spread values."""
    order = torch.quasirandom.SobolEngine(outputs, scramble=True, seed=0).draw(
        pairs, dtype=torch.float64
    )
    ranks = torch.cat([order, 1 - order]).argsort(0).argsort(0)
    z = torch.special.ndtri((ranks.double() + 0.5) / (2 * pairs))
    return z / z.std(0, correction=0)
