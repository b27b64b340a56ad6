"""The finite bases as methods: their settings, and how each is built from rows."""

from gaussure._bases.fourier import FourierMap
from gaussure._bases.inducing import InducingMap
from gaussure._bases.mercer import MercerMap
from gaussure._bases.pivots import choose_points
from gaussure._errors import GaussureError
from gaussure._kernels.stationary import RBF
from gaussure._methods.finite import FiniteMethod
from gaussure._model import Model
from gaussure._rows import Rows, moments


class Fourier(FiniteMethod):
    """Random Fourier features: a cosine and a sine for each of `rank` / 2 frequencies.

    Behind `Deep` this is the Deep Fourier GP. An unset rank comes from `tolerance`, or
    is 40 behind a network and 512 without one.

    >>> Fourier(rank=40)
    Fourier(rank=40)
    """

    _rank_step = 2

    def _default_rank(self, columns: int, learned: bool) -> int:
        return 40 if learned else 512

    def _check(self, model: Model, rows: Rows) -> None:
        super()._check(model, rows)
        if not model.kernel._has_spectrum:
            raise GaussureError(
                "Fourier needs a stationary built-in kernel, or sums and products of those; "
                "methods Inducing and Exact work with any kernel."
            )

    def _basis(self, model: Model, rows: Rows, rank: int, seed: int) -> FourierMap:
        return FourierMap.draw(model.kernel, next(rows.chunks()).X, rank, seed)


class Mercer(FiniteMethod):
    """The `rank` eigenfunctions of the RBF kernel with the largest eigenvalues.

    Behind `Deep` this is the Deep Mercer GP. It suits few dimensions. An unset rank
    comes from `tolerance`, or in d dimensions is min(15 d², 128) behind a network and
    min(128 d, 512) without one.

    >>> Mercer(rank=15)
    Mercer(rank=15)
    """

    _adapts = True

    def _default_rank(self, columns: int, learned: bool) -> int:
        return min(15 * columns**2, 128) if learned else min(128 * columns, 512)

    def _check(self, model: Model, rows: Rows) -> None:
        if type(model.kernel) is not RBF:
            raise GaussureError(
                f"Mercer expands the RBF kernel only, not {type(model.kernel).__name__}; "
                "use RBF with it, or keep this kernel with method Inducing or Exact."
            )
        super()._check(model, rows)

    def _basis(self, model: Model, rows: Rows, rank: int, seed: int) -> MercerMap:
        centre, variance = moments(rows)
        return MercerMap.largest(model.kernel, centre, variance.clamp_min(1e-300).sqrt(), rank)


class Inducing(FiniteMethod):
    """At most `rank` training rows as inducing points, chosen by pivoted Cholesky.

    It works with any kernel, and trains on the collapsed bound of Titsias (2009). It
    takes fewer points if more would add only rounding. An unset rank comes from
    `tolerance`, or is 128 behind a network and 512 without one.

    >>> Inducing(rank=500)
    Inducing(rank=500)
    """

    _adapts = True
    _holds_rows = True

    def _default_rank(self, columns: int, learned: bool) -> int:
        return 128 if learned else 512

    def _basis(self, model: Model, rows: Rows, rank: int, seed: int) -> InducingMap:
        return choose_points(model, rows, rank, seed)

    def _guess_rank(self, model: Model, rows: Rows, kl: float, most: int, seed: int) -> int:
        """The pivots stop where the trace bound, about min(τ/2, τ²/4), reaches `kl`."""
        return choose_points(model, rows, most, seed, max(2 * kl, 2 * kl**0.5)).rank
