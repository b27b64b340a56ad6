"""What a method takes and gives: a prior, a posterior and a certificate."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from gaussure._core import linalg
from gaussure._core.answers import Draws, Gap
from gaussure._core.data import Data, Marginals, Rows, join
from gaussure._core.devices import free_memory, has_room
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import Hyper, hyper
from gaussure._core.values import Value
from gaussure.kernels import Kernel
from gaussure.kernels._effects import WithEffects
from gaussure.kernels._tasks import OverTasks
from gaussure.methods._certificate import Certificate


class Prior(Value, tag="Prior"):
    """A zero-mean GP on embedded rows, with normal noise."""

    kernel: Kernel
    variance: Hyper = hyper("noise")
    basis: Any = None  # a finite basis or a metric, if it is not to be built anew from the rows

    def noise(self, batch: Data) -> Tensor:
        if isinstance(self.kernel, OverTasks):
            noise = batch.total_noise(self.variance * self.kernel._noise_shares(batch.X))
            # The shares could take a task's noise below what float64 can tell from its variance.
            with torch.no_grad():
                floor = 1e-11 * self.kernel.diagonal(batch.X)
            return noise.maximum(floor)
        return batch.total_noise(self.variance)

    def without_effects(self, rows: Rows) -> tuple["Prior", Rows]:
        """The kernel and its columns, less any linear effects, which need no approximation."""
        if not isinstance(kernel := self.kernel, WithEffects):
            return self, rows
        return self._with(kernel=kernel.field), rows.embedded(lambda X: X[:, : -kernel.effects])


# Returns what training maximises, for the prior's current hyperparameters, and adds its
# gradient to the `.grad` of each hyperparameter (and of the rows) that requires one.
Objective = Callable[[], Tensor]
# The same for one minibatch after another. It may keep a state between them.
Step = Callable[[Prior, Rows], Tensor]
# For one minibatch after another: from the noise of its rows, to the posterior mean at them.
Smoother = Callable[[Prior, Data], Callable[[Tensor], Tensor]]
# Steps come in rounds of this many. Only between rounds is a GPU waited for or a checkpoint
# written, so a step may reuse what the first of its round chose.
ROUND = 50


class MethodTraits(NamedTuple):
    """What training needs to know of a method."""

    exact: bool = False  # It is the exact GP at less cost, and so serves for samples of rows too.
    adapts: bool = False  # Its objective freezes a choice that depends on the hyperparameters.
    local: bool = False  # It serves length scales far finer than a sample of the rows can show.
    warm_start: bool = True  # A kernel that was trained without its own numbers is a good start.
    epochs: int | None = None  # set if it trains on minibatches
    batch_size: int | None = None  # set if its rows are costly
    brief: bool = False  # Its steps follow the number of its parameters, and not of the rows.
    collapsed: bool = True  # It has an objective on all rows at once.
    stateful: bool = False  # Its steps keep a state that no checkpoint holds.
    streams: bool = False  # Its posterior has `statistics`.
    open_rank: bool = False  # A tolerance is free to choose its rank.
    effects: bool = False  # It takes the mean's coefficients into its kernel at no cost.
    objective_rows: float = math.inf  # the most rows that its objective reads
    latent_columns: int = 4  # what a network gives it, unless the user says


class Method(Value):
    """A way to solve a Gaussian problem. It sees embedded rows and a zero-mean target."""

    @property
    def _traits(self) -> MethodTraits:
        return MethodTraits()

    def _expand(self, X: Tensor) -> Tensor:
        """What the kernel's head is to see of embedded rows."""
        return X

    def _with_own_parameters(self, prior: Prior, rows: Rows, seed: int, learned: bool) -> Prior:
        """The prior of `Parameter`s, with any numbers of the method's own that should train."""
        return prior

    def _resolved(self, columns: int, learned: bool) -> "Method":
        """A copy with open settings filled in. A learned embedding needs less rank."""
        return self

    def _check(self, prior: Prior, rows: Rows) -> None:
        """Refuses, before any training, a prior or a size that cannot work."""

    def _objective(self, prior: Prior, rows: Rows, seed: int) -> Objective:
        raise NotImplementedError

    def _level(self, prior: Prior, rows: Rows, seed: int) -> float:
        """The constant to take off the targets, if their mean overweights crowded rows."""
        return 0.0

    def _stepping(self, rows: Rows, seed: int) -> Step:
        """The objective for minibatches of these rows."""
        return lambda prior, batch: self._objective(prior, batch, seed)()

    def _smoothing(self, seed: int) -> Smoother:
        """What training under heavy tails weighs a minibatch's rows by. This is the exact GP's."""

        def smoother(prior: Prior, batch: Data) -> Callable[[Tensor], Tensor]:
            gram = prior.kernel.gram(batch.X, batch.X)

            def means(noise: Tensor) -> Tensor:
                return gram @ linalg.solve(linalg.cholesky(linalg.shifted(gram, noise)), batch.y)

            return means

        return smoother

    def _condition(self, prior: Prior, rows: Rows, seed: int) -> "Posterior":
        raise NotImplementedError

    def _predictor(self, prior: Prior, rows: Rows, seed: int) -> "Posterior":
        """A posterior whose log evidence will not be read."""
        return self._condition(prior, rows, seed)

    def _need_noise(self, prior: Prior, rows: Rows) -> None:
        if prior.variance == 0 and not all(
            (prior.noise(chunk) > 0).all() for chunk in rows.chunks()
        ):
            raise GaussureError(
                f"{self!r} needs noise above zero in every row; use method='Exact' to "
                "interpolate, or give the noise a small variance."
            )

    def _need_memory(self, numbers: float, device: torch.device, cure: str) -> None:
        need = 8 * numbers
        if not has_room(need, device):
            raise GaussureError(
                f"{self!r} needs {need / 1e9:,.1f} GB of memory for these data and "
                f"{free_memory(device) / 1e9:,.1f} GB is free; {cure}."
            )


class Posterior(Value):
    """A prior conditioned on rows. It is immutable, so threads can share it.

    Every X is a float64 tensor of embedded rows, (n, d). Answers are for the latent
    function, and memory is about n × `width` numbers.
    """

    prior: Prior
    method: Method
    log_evidence: float
    jitter: float  # the share of a diagonal that had to be added to factorise it
    diagnoses: ClassVar[bool] = False  # whether its marginals come with diagnostics
    grows: ClassVar[bool] = False  # whether its size follows the number of rows
    has_costly_variance: ClassVar[bool] = False  # whether one costs N times as much as a mean

    @property
    def width(self) -> int:
        raise NotImplementedError

    @property
    def plain_evidence(self) -> float:
        """The log evidence with any coefficients of the mean held at their prior means."""
        return self.log_evidence

    @property
    def holds_rows(self) -> bool:
        """Whether training inputs, or their embeddings, are among its tensors."""
        return self.grows

    @property
    def estimated(self) -> bool:
        """Whether `log_evidence` is only an estimate."""
        return False

    @property
    def keeps_nothing(self) -> bool:
        """Whether `mean` and `marginals` are known to cache no tensor that is not a `constant`."""
        return False

    def mean(self, X: Tensor) -> Tensor:
        return self.marginals(X).mean

    def marginals(self, X: Tensor) -> Marginals:
        raise NotImplementedError

    def left_out(self, rows: Rows, which: Tensor) -> Marginals:
        """The cavities of the rows `which`: what each would get if it alone were left out.

        `rows` are those that it was conditioned on, or the last of them. Where that would cost a
        solve for each row, this may be an estimate that is good enough to fit the noise by.
        """
        parts = []
        for batch in rows.subset(which).chunks(self.width):
            shares = self._shares(batch.X)
            parts.append(cavity(batch.y, self._treated(batch, shares.residual), *shares))
        return join(parts)

    def loo(self, rows: Rows) -> Marginals:
        """`left_out` for all the rows that it was conditioned on, with no such saving."""
        return self.left_out(rows, torch.arange(len(rows), device=rows.device))

    def at_own_rows(self, rows: Rows) -> "Shares":
        """At the last rows that it was conditioned on."""
        parts = (self._shares(chunk.X) for chunk in rows.chunks(self.width))
        return join([part._replace(residual=part.residual + 0 * part.mean) for part in parts])

    def _shares(self, X: Tensor) -> "Shares":
        return Shares(*self.marginals(X)[:2])

    def _treated(self, batch: Data, residual: Tensor | float) -> Tensor:
        """The noise that these rows were conditioned with."""
        return self.prior.noise(batch)

    def part(self, place: int, kernel: Kernel, X: Tensor) -> Marginals:
        """Of one term of its sum, which is at this `place`; −1 is that of any effects."""
        raise GaussureError(
            f"{self.method!r} cannot split its function; use method Exact or Inducing."
        )

    def covariance(self, X: Tensor) -> Tensor:
        raise NotImplementedError

    def features(self, X: Tensor) -> Tensor:
        raise NotImplementedError

    def draw(self, count: int, seed: int) -> Draws:
        raise NotImplementedError

    def exact_gap(self, X: Tensor) -> Gap:
        """For a posterior that has a certificate."""
        variance = self.marginals(X).variance
        return Gap.between(variance, variance)

    def typical_gaps(self, X: Tensor, noise: float) -> Tensor:
        """The distance of the mean at rows like these, in predictive stds."""
        std = (self.marginals(X).variance + noise).sqrt()
        return self.exact_gap(X).reach(1) / std.clamp_min(1e-150)

    def completed(self, certificate: Certificate, seed: int) -> Certificate:
        """With any part that is costly, and needs no rows but its own."""
        return certificate

    def weight_moments(self) -> tuple[Tensor, Tensor]:
        """The mean and covariance of the weights of a finite basis."""
        raise GaussureError(f"{self.method!r} has no weights; Basis and the other finite bases do.")

    def update(self, rows: Rows, seed: int) -> "Posterior":
        """The same prior and basis, conditioned on these rows as well."""
        raise NotImplementedError

    def statistics(self, rows: Rows | None) -> Tensor:
        """The sufficient statistics of more rows, or of none, as a vector that adds across rows."""
        raise NotImplementedError

    def plus(self, statistics: Tensor) -> "Posterior":
        """The posterior with the rows of these statistics too."""
        raise NotImplementedError

    def certify(self, rows: Rows, seed: int, briefly: bool = False) -> Certificate:
        """`rows` are those that it was conditioned on. `briefly` allows a looser bound."""
        return self.certificate(len(rows))

    def certificate(self, count: int) -> Certificate:
        """What it can certify without its `count` rows, as after an update."""
        raise NotImplementedError


class Certified(NamedTuple):
    posterior: Posterior
    certificate: Certificate

    @property
    def kl(self) -> float:
        return math.inf if self.certificate.kl is None else self.certificate.kl


def certified(
    method: Method, prior: Prior, rows: Rows, tolerance: float | None, seed: int
) -> Certified:
    posterior = method._condition(prior, rows, seed)
    return Certified(posterior, certify_posterior(posterior, rows, tolerance, seed))


def certify_posterior(
    posterior: Posterior, rows: Rows, tolerance: float | None, seed: int
) -> Certificate:
    """Returns the certificate of a posterior on these rows. A tolerance needs all of it now."""
    if posterior.jitter:
        reason = f"a jitter of {posterior.jitter:g} was added to a singular covariance"
        certificate = Certificate("none", reason, len(rows), posterior.width)
    else:
        certificate = posterior.certify(rows, seed)
    certificate = certificate._with(tolerance=tolerance)
    return posterior.completed(certificate, seed) if tolerance else certificate


class Shares(NamedTuple):
    """A marginal, with its variance in two parts."""

    mean: Tensor
    reducible: Tensor  # by more rows
    residual: Any = 0.0  # what a basis leaves out


def cavity(
    y: Tensor, noise: Tensor, mean: Tensor, reducible: Tensor, residual: Any = 0.0
) -> Marginals:
    """The marginals at rows, when each row's own observation is taken back."""
    kept = (1 - reducible / noise).clamp_min(1e-12)
    return Marginals(y - (y - mean) / kept, reducible / kept + residual)


def appended(old: Data, new: Data) -> Data:
    """One batch after the other, though only one may have weights or known noise."""

    def filled(batch: Data, other: Data) -> Data:
        if batch.weight is None and other.weight is not None:
            batch = batch._replace(weight=batch.y.new_ones(len(batch.y)))
        if batch.noise is None and other.noise is not None:
            batch = batch._replace(noise=batch.y.new_zeros(len(batch.y)))
        return batch

    return join([filled(old, new), filled(new, old)])


def noisy(X: Tensor, y: Tensor, noise: Tensor) -> Data:
    """Rows whose whole noise is `noise`, under any likelihood."""
    return Data(X, y, torch.full_like(y, torch.inf), noise)


def backward(*pairs: tuple[Tensor, Tensor]) -> None:
    """Sends each adjoint back through its tensor, if any hyperparameter is behind it."""
    if live := [pair for pair in pairs if pair[0].requires_grad]:
        # Given adjoints, torch would take a second to import SymPy, only to compare their shapes.
        products = [tensor.flatten() @ adjoint.detach().flatten() for tensor, adjoint in live]
        torch.autograd.backward(products, retain_graph=True)
