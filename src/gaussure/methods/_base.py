"""What a method takes and gives: a prior, a posterior and a certificate."""

from collections.abc import Callable
from decimal import ROUND_UP, Context
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from gaussure._core import linalg
from gaussure._core.data import Data, Rows, join
from gaussure._core.devices import free_memory
from gaussure._core.errors import GaussureError
from gaussure._core.values import Value
from gaussure.kernels import Kernel
from gaussure.likelihoods import Gaussian


class Prior(Value, tag="Model"):
    """A zero-mean GP on embedded rows, with noise."""

    kernel: Kernel
    likelihood: Gaussian
    basis: Any = None  # a finite basis, if it trains with the kernel

    def noise(self, batch: Data) -> Tensor:
        """The noise variance of each row (n,), or one number if the rows are alike."""
        return self.likelihood._noise(batch.weight, batch.known)


class Certificate(Value, tag="Certificate"):
    """How far a fitted model is from the exact GP with the same hyperparameters.

    `str(certificate)` says it in one sentence.

    Attributes:
        kind: "exact", "bound", or "none".
        reason: how the figure was obtained, or why there is none.
        rows: the number of training rows.
        rank: the size of the basis; for the exact GP, the number of rows.
        kl: an upper bound in nats on KL(exact ‖ this model), between the two
            distributions of the training targets. None if the kind is "none".
        log_evidence: (lower, upper) for the exact GP's log evidence, or None.
        tolerance: the KL a row that the fit was asked for, or None.

    >>> from gaussure import GPRegressor
    >>> gp = GPRegressor("RBF", "Exact", optimize=False).fit([[0], [1], [2]], [1, 3, 2])
    >>> gp.certificate_.kind, gp.certificate_.kl
    ('exact', 0.0)
    """

    kind: str
    reason: str
    rows: int
    rank: int
    kl: float | None = None
    log_evidence: tuple[float, float] | None = None
    tolerance: float | None = None

    @property
    def kl_per_row(self) -> float | None:
        """`kl` over `rows`, in nats a row."""
        return None if self.kl is None else self.kl / self.rows

    @property
    def met(self) -> bool | None:
        """Whether `kl_per_row` is within the tolerance; None if none was asked for."""
        if self.tolerance is None:
            return None
        return self.kl_per_row is not None and self.kl_per_row <= self.tolerance

    def __str__(self) -> str:
        if self.kind == "exact":
            return f"This is the exact GP, {self.reason}."
        if self.kl is None:
            return f"The distance from the exact GP is not certified: {self.reason}."
        verdict = ""
        if self.tolerance is not None:
            verb = "meets" if self.met else "misses"
            verdict = f", which {verb} the tolerance of {self.tolerance:g}"
        return (
            f"At rank {self.rank:,} the KL divergence from the exact GP is at most "
            f"{_upwards(self.kl)} nats, or {_upwards(self.kl / self.rows)} a row{verdict}."
        )


def _upwards(bound: float) -> str:
    """Three digits, rounded up so that the printed number is a bound too."""
    return f"{float(Context(prec=3, rounding=ROUND_UP).create_decimal(bound)):.3g}"


# Returns what training maximises, for the model's current hyperparameters, and adds its
# gradient to the `.grad` of each hyperparameter (and of the rows) that requires one.
Objective = Callable[[], Tensor]
# The same for one minibatch after another. It may keep a state between them.
Step = Callable[[Prior, Rows], Tensor]
# For one minibatch after another: from the noise of its rows, to the posterior mean at them.
Smoother = Callable[[Prior, Data], Callable[[Tensor], Tensor]]
# Steps come in rounds of this many. Only between rounds is a GPU waited for or a checkpoint
# written, so a step may reuse what the first of its round chose.
ROUND = 50


class Draws(NamedTuple):
    """Whole functions: `at` maps rows (n, d) to values (n, count)."""

    at: Callable[[Tensor], Tensor]
    rank: int


class Method(Value):
    """A way to compute with a model. It sees embedded rows and a zero-mean target."""

    # Whether an objective freezes a choice that depends on the hyperparameters.
    _adapts: ClassVar[bool] = False
    _batch_size: ClassVar[int | None] = None  # set if its rows are costly
    _takes_stand_ins: ClassVar[bool] = False  # whether it serves classes and counts
    _streams: ClassVar[bool] = False  # whether its posterior has a `tally`
    _remembers: ClassVar[bool] = False  # whether its steps keep a state that no checkpoint holds
    _latent_columns: ClassVar[int] = 4  # what a network gives it, unless the user says

    @property
    def _local(self) -> bool:
        """Whether it serves length scales far finer than an even sample of the rows can show."""
        return False

    @property
    def _warms(self) -> bool:
        """Whether a kernel that was trained without the method's own numbers is a good start."""
        return True

    @property
    def _epochs(self) -> int | None:
        """Set if it always trains on minibatches."""
        return None

    @property
    def _rank_is_open(self) -> bool:
        """Whether a tolerance is free to choose its rank."""
        return False

    def _expand(self, X: Tensor) -> Tensor:
        """What the kernel's head is to see of embedded rows."""
        return X

    @property
    def _expands(self) -> bool:
        return False

    def _with_own_parameters(self, model: Prior, rows: Rows, seed: int, learned: bool) -> Prior:
        """The model of `Parameter`s, with any numbers of the method's own that should train."""
        return model

    def _resolved(self, columns: int, learned: bool) -> "Method":
        """A copy with open settings filled in. A learned embedding needs less rank."""
        return self

    def _check(self, model: Prior, rows: Rows) -> None:
        """Refuses, before any training, a model or a size that cannot work."""

    def _objective(self, model: Prior, rows: Rows, seed: int) -> Objective:
        raise NotImplementedError

    def _stepping(self, rows: Rows, seed: int) -> Step:
        """The objective for minibatches of these rows."""
        return lambda model, batch: self._objective(model, batch, seed)()

    def _smoothing(self, seed: int) -> Smoother:
        """What training under heavy tails weighs a minibatch's rows by. This is the exact GP's."""

        def smoother(model: Prior, batch: Data) -> Callable[[Tensor], Tensor]:
            gram = model.kernel.gram(batch.X, batch.X)

            def means(noise: Tensor) -> Tensor:
                return gram @ linalg.solve(linalg.cholesky(linalg.shifted(gram, noise)), batch.y)

            return means

        return smoother

    def _condition(self, model: Prior, rows: Rows, seed: int) -> "Posterior":
        raise NotImplementedError

    def _need_noise(self, model: Prior, rows: Rows) -> None:
        if model.likelihood.variance == 0 and not all(
            (model.noise(chunk) > 0).all() for chunk in rows.chunks()
        ):
            raise GaussureError(
                f"{self!r} needs noise above zero in every row; use method='Exact' to "
                "interpolate, or give the noise a small variance."
            )

    def _need_memory(self, numbers: float, device: torch.device, cure: str) -> None:
        need, free = 8 * numbers, free_memory(device)
        if need > free:
            raise GaussureError(
                f"{self!r} needs {need / 1e9:,.1f} GB of memory for these data and "
                f"{free / 1e9:,.1f} GB is free; {cure}."
            )


class Posterior(Value):
    """A model conditioned on rows. It is immutable, so threads can share it.

    Every X is a float64 tensor of embedded rows, (n, d). Answers are for the latent
    function, and memory is about n × `width` numbers.
    """

    model: Prior
    method: Method
    log_evidence: float
    jitter: float  # the share of a diagonal that had to be added to factorise it
    more_clues: ClassVar[bool] = False  # whether `clues` go beyond the two moments
    grows: ClassVar[bool] = False  # whether its size follows the number of rows

    @property
    def width(self) -> int:
        raise NotImplementedError

    @property
    def holds_rows(self) -> bool:
        """Whether training inputs, or their embeddings, are among its tensors."""
        raise NotImplementedError

    @property
    def keeps_nothing(self) -> bool:
        """Whether `mean` and `moments` are known to cache no tensor that is not a `constant`."""
        return False

    def mean(self, X: Tensor) -> Tensor:
        raise NotImplementedError

    def moments(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and variance, each (n,)."""
        raise NotImplementedError

    def clues(self, X: Tensor) -> Tensor:
        """The two moments, then any signs of how far to trust them at each row: (n, 2 or more)."""
        return torch.stack(self.moments(X), 1)

    def left_out(self, rows: Rows, which: Tensor) -> Tensor:
        """The `clues` that each of the rows `which` would get if it alone were left out.

        `rows` are those that it was conditioned on, or the last of them. Where that would cost a
        solve for each row, this may be an estimate that is good enough to fit the noise by.
        """
        parts = []
        for batch in rows.subset(which).chunks(self.width):
            mean, own, rest = self._shares(batch.X)
            parts.append(cavity(batch.y, self._treated(batch, rest), mean, own, rest))
        return torch.cat(parts)

    def each_left_out(self, rows: Rows) -> Tensor:
        """`left_out` for all the rows that it was conditioned on, with no such saving."""
        return self.left_out(rows, torch.arange(len(rows), device=rows.device))

    def at_own_rows(self, rows: Rows) -> Tensor:
        """(n, 3): the `_shares` at the last rows that it was conditioned on."""
        shares = (self._shares(chunk.X) for chunk in rows.chunks(self.width))
        return torch.cat([torch.stack([m, own, rest + 0 * own], 1) for m, own, rest in shares])

    def _shares(self, X: Tensor) -> tuple[Tensor, Tensor, Tensor | float]:
        """The mean, the variance that rows can reduce, and the variance that they cannot."""
        return *self.moments(X), 0.0

    def _treated(self, batch: Data, rest: Tensor | float) -> Tensor:
        """The noise that these rows were conditioned with."""
        return self.model.noise(batch)

    def covariance(self, X: Tensor) -> Tensor:
        raise NotImplementedError

    def features(self, X: Tensor) -> Tensor:
        raise NotImplementedError

    def draw(self, count: int, seed: int) -> Draws:
        raise NotImplementedError

    def exact_variance_bounds(self, X: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def weight_moments(self) -> tuple[Tensor, Tensor]:
        """The mean and covariance of the weights of a finite basis."""
        raise GaussureError(f"{self.method!r} has no weights; Basis and the other finite bases do.")

    def updated(self, rows: Rows, seed: int) -> "Posterior":
        """The same model and basis, conditioned on these rows as well."""
        raise NotImplementedError

    def tally(self, rows: Rows | None) -> Tensor:
        """All that it needs of more rows, or of none, as a vector that adds across them."""
        raise NotImplementedError

    def plus(self, tally: Tensor) -> "Posterior":
        """The posterior with the rows of this tally too."""
        raise NotImplementedError

    def certify(self, rows: Rows, seed: int) -> Certificate:
        """`rows` are those that it was conditioned on."""
        return self.certificate(len(rows))

    def certificate(self, count: int) -> Certificate:
        """What it can certify without its `count` rows, as after an update."""
        raise NotImplementedError


def cavity(
    y: Tensor, noise: Tensor, mean: Tensor, own: Tensor, rest: Tensor | float = 0.0
) -> Tensor:
    """The two moments at rows, (n, 2), when each row's own observation is taken back."""
    kept = (1 - own / noise).clamp_min(1e-12)
    return torch.stack([y - (y - mean) / kept, own / kept + rest], 1)


def appended(old: Data, new: Data) -> Data:
    """One batch after the other, though only one may have weights or known noise."""

    def filled(batch: Data, other: Data) -> Data:
        if batch.weight is None and other.weight is not None:
            batch = batch._replace(weight=batch.y.new_ones(len(batch.y)))
        if batch.known is None and other.known is not None:
            batch = batch._replace(known=batch.y.new_zeros(len(batch.y)))
        return batch

    return join([filled(old, new), filled(new, old)])


def noisy(X: Tensor, y: Tensor, noise: Tensor) -> Data:
    """Rows whose whole noise is `noise`, under any likelihood."""
    return Data(X, y, torch.full_like(y, torch.inf), noise)


def backward(*pairs: tuple[Tensor, Tensor]) -> None:
    """Sends each adjoint back through its tensor, if any hyperparameter is behind it."""
    if live := [pair for pair in pairs if pair[0].requires_grad]:
        tensors, adjoints = zip(*live, strict=True)
        torch.autograd.backward(tensors, adjoints, retain_graph=True)
