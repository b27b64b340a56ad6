"""The finite bases as methods: their settings, and how each is built from rows."""

import dataclasses

from gaussure._core.data import Rows, moments
from gaussure._core.errors import GaussureError, one_of
from gaussure.kernels import RBF, Matern
from gaussure.methods._base import MethodTraits, Prior
from gaussure.methods._bases.base import FeatureMap
from gaussure.methods._bases.fastfood import FastfoodMap
from gaussure.methods._bases.fourier import FourierMap
from gaussure.methods._bases.inducing import InducingMap
from gaussure.methods._bases.mercer import MercerMap
from gaussure.methods._bases.pivots import choose_points
from gaussure.methods._finite import FiniteMethod


class Fourier(FiniteMethod, tag="Fourier"):
    """Random Fourier features: a cosine and a sine for each of `rank` / 2 frequencies.

    Behind `Deep` this is the Deep Fourier GP. An unset rank comes from `tolerance`, or
    is 40 behind a network and 512 without one. `learn=True` trains the frequencies too,
    which is the sparse-spectrum GP of Lázaro-Gredilla et al. (2010).

    >>> Fourier(rank=40)
    Fourier(rank=40)
    """

    _: dataclasses.KW_ONLY
    learn: bool = False
    _rank_step = 2

    def _default_rank(self, columns: int, learned: bool) -> int:
        return 40 if learned else 512

    def _check(self, prior: Prior, rows: Rows) -> None:
        super()._check(prior, rows)
        if not prior.kernel._has_spectrum:
            raise GaussureError(
                "Fourier needs a stationary built-in kernel, or sums and products of those; "
                "methods Inducing and Exact work with any kernel."
            )

    def _basis(self, prior: Prior, rows: Rows, rank: int, seed: int) -> FeatureMap:
        return FourierMap.draw(prior.kernel, next(rows.chunks()).X, rank, seed)


class Fastfood(Fourier, tag="Fastfood"):
    """Fourier features by fast Hadamard transforms, for tables of very many columns.

    A row takes time rank · log(columns), where `Fourier` takes rank · columns. It works with
    `RBF` and `Matern`. `learn=True` trains its diagonal scales, and so the spectrum, as in
    À la Carte (Yang et al., 2015).

    >>> Fastfood(rank=1024)
    Fastfood(rank=1024)
    """

    def _check(self, prior: Prior, rows: Rows) -> None:
        if type(prior.kernel) not in (RBF, Matern):
            raise GaussureError(
                f"Fastfood works with RBF and Matern, not {type(prior.kernel).__name__}; use "
                "method Fourier, Inducing or Exact."
            )
        super()._check(prior, rows)

    def _basis(self, prior: Prior, rows: Rows, rank: int, seed: int) -> FeatureMap:
        return FastfoodMap.draw(prior.kernel, next(rows.chunks()).X, rank, seed)


class Mercer(FiniteMethod, tag="Mercer"):
    """The `rank` eigenfunctions of the RBF kernel with the largest eigenvalues.

    Behind `Deep` this is the Deep Mercer GP. It suits few dimensions. An unset rank
    comes from `tolerance`, or in d dimensions is min(15 d², 128) behind a network and
    min(128 d, 512) without one.

    >>> Mercer(rank=15)
    Mercer(rank=15)
    """

    @property
    def _traits(self) -> MethodTraits:
        return super()._traits._replace(adapts=True)

    def _default_rank(self, columns: int, learned: bool) -> int:
        return min(15 * columns**2, 128) if learned else min(128 * columns, 512)

    def _check(self, prior: Prior, rows: Rows) -> None:
        if type(prior.kernel) is not RBF:
            raise GaussureError(
                f"Mercer expands the RBF kernel only, not {type(prior.kernel).__name__}; "
                "use RBF with it, or keep this kernel with method Inducing or Exact."
            )
        super()._check(prior, rows)

    def _basis(self, prior: Prior, rows: Rows, rank: int, seed: int) -> MercerMap:
        centre, variance = moments(rows)
        return MercerMap.largest(prior.kernel, centre, variance.clamp_min(1e-300).sqrt(), rank)


class Inducing(FiniteMethod, tag="Inducing"):
    """At most `rank` training rows as inducing points, chosen by pivoted Cholesky.

    It works with any kernel, and takes fewer points if more would add only rounding. An
    unset rank comes from `tolerance`, or is 128 behind a network and 512 without one.
    `learn=True` then moves the points by gradient.

    `kind` says what becomes of the variance that the points miss. "sgpr" (Titsias, 2009)
    penalises it in training and adds it to predictions. "fitc" (Snelson and Ghahramani, 2006)
    treats it as noise. "sor", the subset of regressors, drops it, and so is overconfident
    away from the points.

    >>> Inducing(rank=500)
    Inducing(rank=500)
    """

    kind: str = "sgpr"
    _: dataclasses.KW_ONLY
    learn: bool = False
    _holds_rows = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(kind=one_of("Inducing's kind", self.kind, ("sgpr", "fitc", "sor")))

    def _default_rank(self, columns: int, learned: bool) -> int:
        return 128 if learned else 512

    @property
    def _traits(self) -> MethodTraits:
        # Fixed points make a kernel give up columns that moving ones could have used.
        return super()._traits._replace(adapts=True, warm_start=not self.learn)

    def _basis(self, prior: Prior, rows: Rows, rank: int, seed: int) -> InducingMap:
        # Among few rows the pivots follow the data's density; among all, its outliers.
        pool = rows.sample(2 * rank, seed) if self.learn else rows
        return choose_points(prior, pool, rank, seed)._with(kind=self.kind)

    def _guess_rank(self, prior: Prior, rows: Rows, kl: float, most: int, seed: int) -> int:
        """The pivots stop where the trace bound, about min(τ/2, τ²/4), reaches `kl`."""
        return choose_points(prior, rows, most, seed, max(2 * kl, 2 * kl**0.5)).rank
