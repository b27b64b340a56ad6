"""One fitted GP: the embedding before its posterior, and the trend and the noise after it."""

from typing import ClassVar, Self

import torch
from torch import Tensor

from gaussure._core.data import Array, Data, Rows, generator
from gaussure._core.errors import GaussureError
from gaussure._core.linalg import JITTERED
from gaussure._core.values import Transient, constant
from gaussure._fitted import stand_in
from gaussure._fitted.base import Fitted
from gaussure._fitted.committee import KFoldEnsemble
from gaussure._fitted.fence import Extrapolation
from gaussure._fitted.stand_in import StandIn
from gaussure._fitted.trend import MeanFunction
from gaussure.kernels import Kernel
from gaussure.likelihoods import Gaussian, StudentT
from gaussure.likelihoods._base import Likelihood
from gaussure.methods._base import Certificate, Draws, Posterior
from gaussure.methods._draws import normal

_MAX_NOISE_COLUMNS = 256
_ROUNDS = 4


class Fit(Fitted, tag="Fit"):
    kernel: Kernel
    likelihood: Likelihood
    trend: MeanFunction
    posterior: Posterior
    certificate: Certificate
    shape: KFoldEnsemble | None = None  # gives the log of a varying noise's factor
    fence: Extrapolation | None = None
    pilot: Posterior | None = None  # an earlier fit, whose mean is an input of that committee
    # Whether rows were conditioned on with the noise that it reports. If not, as in the first
    # release, the committee reads the posterior's own mean, and rows got a floor under their noise.
    one_noise: bool = False
    used: ClassVar[Transient] = Transient()  # the rows' `StandIn`, unless the noise is Gaussian

    @property
    def lead(self) -> "Fit":
        return self

    @property
    def device(self) -> torch.device:
        return self.posterior.model.likelihood.variance.device

    @constant
    def _keeps_nothing(self) -> bool:
        both = self.posterior.keeps_nothing and (not self.pilot or self.pilot.keeps_nothing)
        return both and not self.kernel._has_users_network

    @property
    def holds_rows(self) -> bool:
        return self.posterior.holds_rows or bool(self.pilot and self.pilot.holds_rows)

    def embed(self, x: Tensor) -> Tensor:
        return self.posterior.method._expand(self.kernel._embed(x))

    def exact_variance_bounds(self, X: Array) -> Array:
        def ends(x: Tensor) -> Tensor:
            lower, upper = self.posterior.exact_variance_bounds(self.embed(x))
            return torch.stack([lower, self.fence.widened(upper, x) if self.fence else upper], 1)

        return self.by_chunk(X, ends).T

    def clues(self, x: Tensor) -> Tensor:
        """The mean, the latent variance and the noise, then the posterior's other clues."""
        z = self.embed(x)
        clues = self.posterior.clues(z)
        return self.completed(x, clues, self._own_noise(x, z, clues[:, 0]))

    def _own_noise(self, x: Tensor, z: Tensor, mean: Tensor) -> Tensor:
        noise: Tensor = self.likelihood._typical.variance
        return noise.expand_as(mean) if self.shape is None else noise * self._shape(x, z, mean)

    def _shape(self, x: Tensor, z: Tensor, mean: Tensor) -> Tensor:
        if self.shape is None:
            return torch.ones_like(mean)
        if self.one_noise:
            mean = torch.zeros_like(mean) if self.pilot is None else self.pilot.mean(z)
        return self.shape(noise_inputs(self.kernel, x, z, mean))[:, 0].exp()

    def completed(self, x: Tensor, clues: Tensor, noise: Tensor) -> Tensor:
        mean, variance, *others = clues.unbind(1)
        return torch.stack([*self._function(x, mean, variance), noise, *others], 1)

    def _function(self, x: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior's two moments, with the trend and the fence."""
        level = self._level if self.trend.slope is None else self.trend(x)
        return mean + level, self.fence.widened(variance, x) if self.fence else variance

    @constant
    def _level(self) -> Tensor:
        return torch.tensor(self.trend.level, dtype=torch.float64, device=self.device)

    def _mean(self, x: Tensor) -> Tensor:
        return self.posterior.mean(self.embed(x)) + self.trend(x)

    def _moments(self, x: Tensor) -> Tensor:
        z = self.embed(x)
        mean, variance = self.posterior.moments(z)
        noise, df = self._own_noise(x, z, mean), torch.full_like(mean, self._df)
        return torch.stack([*self._function(x, mean, variance), noise, df], 1)

    @constant
    def _df(self) -> float:
        return float(getattr(self.likelihood._typical, "df", torch.inf))

    def _covariance(self, x: Tensor) -> Tensor:
        covariance = self.posterior.covariance(self.embed(x))
        if self.fence is None:
            return covariance
        waves = self.fence.features(x)
        return covariance + waves @ waves.mT

    def draws(self, count: int, seed: int) -> Draws:
        inner, fence = self.posterior.draw(count, seed), self.fence
        white = normal(
            count,
            fence.rank if fence else 0,
            generator(seed + 1),
            self.likelihood._typical.variance,
        )

        def at(x: Tensor) -> Tensor:
            values = inner.at(self.embed(x)) + self.trend(x)[:, None]
            return values if fence is None else values + fence.features(x) @ white.mT

        return Draws(at, inner.rank)

    def _as_seen(self, batch: Data) -> Data:
        """Rows as the posterior takes them."""
        return self.trend.remove(batch)._replace(X=self.embed(batch.X))

    def _left_out(self, rows: Rows) -> Tensor:
        return torch.nn.functional.pad(self.left_out_clues(rows)[:, :3], (0, 1), value=self._df)

    def left_out_clues(self, rows: Rows) -> Tensor:
        """The `clues` of all its training rows, each left out in turn."""
        seen, noise = rows.map(self._as_seen), self.likelihood._typical.variance.expand(len(rows))
        if not isinstance(self.likelihood, Gaussian):
            if (used := self.used.content) is None:
                raise GaussureError(
                    f"Under {type(self.likelihood).__name__}, leaving a row out needs the weight "
                    "that the fit gave it, which this model no longer holds; call loo() after fit."
                )
            seen, noise = seen.reweighed(used.weight), noise * used.shape
        return self.completed(rows.all().X, self.posterior.each_left_out(seen), noise)

    def updated(self, rows: Rows, seed: int) -> Self:
        seen, used = rows.map(self._as_seen), None
        if isinstance(self.likelihood, Gaussian):
            posterior = self.posterior.updated(seen, seed)
        else:
            posterior, new = self._reweighed(rows, Rows(seen.all()), seed)
            if posterior.grows and (old := self.used.content):
                used = StandIn(*map(torch.cat, zip(old, new, strict=True)))
        certificate = self._recertified(posterior, self.certificate.rows + len(rows))
        return self._with(posterior=posterior, certificate=certificate, used=Transient(used))

    def tally(self, rows: Rows) -> Tensor:
        """Under other noise, each row is weighted by how the model without it would predict it."""
        seen = Rows(rows.map(self._as_seen).all())
        if isinstance(self.likelihood, Gaussian):
            return self.posterior.tally(seen)
        clues, _, factor = self._factors(rows, seen)
        if isinstance(noise := self.likelihood._typical, StudentT):
            _, y, _, known = seen.all()
            parts = y - clues[:, 0], clues[:, 1] + (0 if known is None else known), factor
            residual, normal, own = (part.cpu().numpy() for part in parts)
            factor = y.new_tensor(stand_in.equivalent(residual, normal, own, noise))
        return self.posterior.tally(seen.reweighed(1 / factor))

    def plus(self, tally: Tensor, count: int) -> Self:
        posterior = self.posterior.plus(tally)
        certificate = self._recertified(posterior, self.certificate.rows + count)
        return self._with(posterior=posterior, certificate=certificate, used=Transient())

    def _factors(self, rows: Rows, seen: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """New rows' clues, the shape of their noise, and that over their weight."""
        z, _, weight, _ = seen.all()
        parts = z.split(1024)
        clues = torch.cat([self.posterior.clues(part) for part in parts])
        each = zip(rows.all().X.split(1024), parts, clues[:, 0].split(1024), strict=True)
        shape = torch.cat([self._shape(*own) for own in each])
        floored = shape if self.one_noise else shape.clamp_min(0.3 if self.fence else 1e-3)
        return clues, shape, floored / (1 if weight is None else weight)

    def _reweighed(self, rows: Rows, seen: Rows, seed: int) -> tuple[Posterior, StandIn]:
        """New rows get their stand-in noise as in a fit. The old ones keep theirs."""
        (_, y, weight, known), (clues, shape, factor) = seen.all(), self._factors(rows, seen)
        if not isinstance(noise := self.likelihood._typical, StudentT):
            posterior = self.posterior.updated(seen.reweighed(1 / factor), seed)
            return posterior, StandIn(1 / factor, shape)

        # Where the old rows say little, only the other new rows can show that one is an outlier.
        for turn in reversed(range(min(_ROUNDS, len(y)))):
            parts = y - clues[:, 0], clues[:, 1] + (0 if known is None else known), factor
            residual, normal, own = (part.cpu().numpy() for part in parts)
            used = stand_in.equivalent(residual, normal, own, noise)
            weighted = seen.reweighed(weight := 1 / y.new_tensor(used))
            posterior = self.posterior.updated(weighted, seed)
            if turn:
                clues = posterior.left_out(weighted, torch.arange(len(y), device=y.device))
        evidence = posterior.log_evidence + stand_in.evidence(residual, normal, own, used, noise)
        assert weight is not None
        return posterior._with(log_evidence=evidence), StandIn(weight, shape)

    def _recertified(self, posterior: Posterior, count: int) -> Certificate:
        old = self.certificate
        if old.kind == "none":  # Whatever left the old rows without a bound still does.
            return old._with(rows=count, rank=posterior.width)
        if posterior.jitter:
            reason = JITTERED.format(posterior.jitter).replace("The", "the", 1)
            return Certificate("none", reason, count, posterior.width, tolerance=old.tolerance)
        new = posterior.certificate(count)
        if new.kind == "exact" != old.kind:
            reason = "its earlier rows were moved onto a grid, which the new ones have left"
            new = Certificate("none", reason, count, posterior.width)
        return new._with(tolerance=old.tolerance)


def noise_inputs(kernel: Kernel, x: Tensor, z: Tensor, mean: Tensor) -> Tensor:
    """What a varying noise may depend on. All of it is a function of the row."""
    parts = [x, z] if kernel._networks() else [x]
    return torch.column_stack([mean, *(p for p in parts if p.shape[1] <= _MAX_NOISE_COLUMNS)])
