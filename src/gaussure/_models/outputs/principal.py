"""Many outputs, predicted through their principal components (Higdon et al., 2008)."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple, Self, TypeVar, cast, overload

import numpy as np
import torch
from torch import Tensor

from gaussure._core.answers import Draws, Gap
from gaussure._core.data import Marginals, generator, stacked
from gaussure._core.linalg import root, symmetric_root
from gaussure._core.sampling import standard_normal
from gaussure._core.values import Transient, WithConstants, constant
from gaussure._models import questions
from gaussure._models.certification import furthest
from gaussure._models.gp import GP
from gaussure._models.latent import Latent
from gaussure._models.model import Model
from gaussure._models.outputs.base import draw_apart
from gaussure._models.outputs.basis import Basis
from gaussure._models.workspace import Workspace
from gaussure.likelihoods._base import LATENT, PLAIN, Likelihood
from gaussure.likelihoods._gaussian import Gaussian
from gaussure.likelihoods._observations.base import Observation
from gaussure.likelihoods._warps import Warp
from gaussure.methods._base import Method
from gaussure.methods._certificate import Certificate
from gaussure.methods._draws import normal

_LEAST_STD = 1e-150

T = TypeVar("T")


class AtAnchors(NamedTuple):
    """What the anchors' models say of n rows. Each part has a column for each anchor."""

    mean: Tensor
    std: Tensor  # of the function
    noise_std: Tensor


class Principal(WithConstants, Sequence[Model], tag="Principal"):
    """A model of each anchor of a basis, which together are a sequence of models of every output.

    The anchors' errors are e(x) = S(x) R^½ z(x), where S has their stds, R is their correlation,
    and zₖ is the kth model's own standardised error. Each output is taken as normal on its scale.
    """

    basis: Basis
    anchors: tuple[Model, ...]
    correlation: Tensor  # R, of the anchors' left-out errors
    warps: tuple[Warp, ...] = ()  # one for each output, unless they are on their own scale
    floored: tuple[int, ...] = ()  # the places of the outputs that stop at zero
    memo: ClassVar[Transient] = Transient()  # the anchors' answers so far, within one question

    def __len__(self) -> int:
        return len(self.basis.level)

    @overload
    def __getitem__(self, place: int) -> Model: ...

    @overload
    def __getitem__(self, place: slice) -> Sequence[Model]: ...

    def __getitem__(self, place: int | slice) -> Model | Sequence[Model]:
        return self._models[place]

    @constant
    def _models(self) -> list[Model]:
        warps = self.warps or [None] * len(self)
        models = [Model.of(Output(self, place), warp) for place, warp in enumerate(warps)]
        for place in self.floored:
            models[place] = models[place].clip(0.0, None)
        return models

    def with_floors(self, observations: Iterable[Observation]) -> Self:
        """Returns a copy whose outputs stop at zero where these observations of them do."""
        lows = (observation.limits[0] for observation in observations)
        return self._with(floored=tuple(place for place, low in enumerate(lows) if low is not None))

    def remembering(self) -> Self:
        """Returns a copy for one question, whose anchors answer once for all the outputs."""
        return self._with(memo=Transient({}))

    def map_anchors(self, change: Callable[[Model], Model]) -> Self:
        changed = self._with(anchors=tuple(map(change, self.anchors)))
        return changed if self.memo.content is None else changed.remembering()

    @constant
    def guide(self) -> Self:
        """The same with only the leading GP of each anchor."""
        return self.map_anchors(lambda model: Model.of(model.latents[0].guide))

    @constant
    def certificate(self) -> Certificate:
        """That of the anchor which is furthest from its exact GP."""
        return furthest([model.certificate for model in self.anchors])._of_predictions(
            f"in each of the {len(self.anchors)} principal components through which the outputs "
            "are fitted; what those miss counts as noise"
        )

    @constant
    def workspace(self) -> Workspace:
        spaces = [model.workspace for model in self.anchors]
        return Workspace(spaces[0].device, max(space.width for space in spaces))

    @constant
    def mixing(self) -> Tensor:
        """R^½."""
        return symmetric_root(self.correlation)

    def ask_anchors(self, question: Callable[[Sequence[Model], Tensor], T], x: Tensor) -> T:
        """Returns their answer at these rows, from any memo that has it."""
        memo = self.memo.content
        if memo is None:
            return question(self.anchors, x)
        key = question, x.numpy(force=True).tobytes()
        if key not in memo:
            memo[key] = question(self.anchors, x)
        return cast(T, memo[key])

    def draws(self, count: int, seed: int) -> Draws:
        """Returns draws (n, count, outputs), with each output on its scale."""
        apart = draw_apart(self.anchors, count, seed)
        basis_errors = self._draw_basis_errors(count, seed + 1)

        def at(x: Tensor) -> Tensor:
            mean, std, _ = _moments(self.anchors, x)
            scores = (apart.at(x) - mean[:, None]) / std.where(std > 0, torch.inf)[:, None]
            values = self.basis.expand(mean[:, None] + std[:, None] * (scores @ self.mixing))
            return values + torch.tensordot(self.basis.leverage_features(mean), basis_errors, 1)

        return Draws(at, apart.rank)

    def draw_noise(self, x: Tensor, count: int, random: np.random.Generator) -> Tensor:
        """Returns standard scores (n, count, outputs), of the anchors' noise and what they miss."""
        rest = self.basis.rest
        stds = _moments(self.anchors, x).noise_std
        of_anchors = self.mixing @ (stds[..., None] * self.basis.loadings)
        factors = torch.cat([of_anchors, rest.factors.expand(len(x), -1, -1)], 1)
        shared = standard_normal(random, (len(x), count, factors.shape[1]), x) @ factors
        own = standard_normal(random, shared.shape, x) * rest.own.sqrt()
        std = (factors.square().sum(1, keepdim=True) + rest.own).sqrt()
        return (shared + own) / std.clamp_min(_LEAST_STD)

    def combine(self, anchors: AtAnchors, place: int) -> Marginals:
        """Returns the marginals of one output."""
        rest = self.basis.rest.variance[place]
        leverage = self.basis.leverage_features(anchors.mean).square().sum(1)
        return Marginals(
            mean=self.basis.expand(anchors.mean, place),
            variance=self.factors(anchors.std, place).square().sum(1) + leverage * rest,
            noise=self.factors(anchors.noise_std, place).square().sum(1) + rest,
        )

    def factors(self, stds: Tensor, place: int) -> Tensor:
        """Returns (n, anchors): the factor on each zₖ in one output's error."""
        return stds * self.basis.loadings[:, place] @ self.mixing

    def _draw_basis_errors(self, count: int, seed: int) -> Tensor:
        """Returns (1 + components, count, outputs): draws of the rest, for each feature φ."""
        rest = self.basis.rest
        random = generator(seed)
        size = (1 + len(self.anchors)) * count
        shared = normal(size, len(rest.factors), random, rest.own) @ rest.factors
        own = normal(size, len(self), random, rest.own) * rest.own.sqrt()
        return (shared + own).view(-1, count, len(self))


# The questions that are put to the anchors.


def _means(anchors: Sequence[Model], x: Tensor) -> Tensor:
    return torch.stack([model.mean_at(x, LATENT) for model in anchors], 1)


def _moments(anchors: Sequence[Model], x: Tensor) -> AtAnchors:
    by_anchor = []
    for model in anchors:
        fs = model.marginals_at(x)
        mean, std = model.observation.moments(fs, LATENT)
        noise = model.observation.moments(fs, PLAIN).std.square() - std.square()
        by_anchor.append(AtAnchors(mean, std, root(noise)))
    return stacked(by_anchor, axes=2)


def _correlations(anchors: Sequence[Model], x: Tensor) -> Tensor:
    """Returns (anchors, n, n): those of each one's errors between the rows."""
    covariances = torch.stack([model.covariance_at(x, LATENT) for model in anchors])
    stds = root(covariances.diagonal(dim1=1, dim2=2)).clamp_min(_LEAST_STD)
    return (covariances / stds[:, None] / stds[..., None]).clamp(-1, 1)


def _gaps(anchors: Sequence[Model], x: Tensor) -> Gap:
    """The gap of an average is the same average of its members' gaps."""
    by_anchor = []
    for model in anchors:
        gaps = [(weight, part.latents[0].exact_gap(x)) for weight, part in model.parts]
        shift = torch.stack([weight * gap.reach(0) for weight, gap in gaps]).sum(0)
        std = torch.stack([weight * root(gap.variance) for weight, gap in gaps]).sum(0)
        lower, upper = questions.variance_bounds_at(model, x).unbind(1)
        by_anchor.append(Gap(lower, upper, std.square(), shift))
    return stacked(by_anchor, axes=2)


class Output(Latent):
    """The function of one output. The GPs of the anchor that it follows most stand for it."""

    whole: Principal
    place: int

    @constant
    def _anchor(self) -> Model:
        basis = self.whole.basis
        reach = basis.loadings[:, self.place].abs() * basis.spread[basis.anchors]
        return self.whole.anchors[int(reach.argmax())]

    @property
    def members(self) -> tuple[GP, ...]:
        return self._anchor.gps

    def map_members(self, change: Callable[[GP], GP]) -> Self:
        return self._with(whole=self.whole.map_anchors(lambda model: model.map_gps(change)))

    @property
    def likelihood(self) -> Likelihood:
        return Gaussian()

    @property
    def method(self) -> Method:
        return self._anchor.method

    @property
    def certificate(self) -> Certificate:
        return self.whole.certificate

    @property
    def guide(self) -> Self:
        return self._with(whole=self.whole.guide)

    @property
    def description(self) -> list[str]:
        return [
            f"It is one of {len(self.whole):,} outputs that move together, and are predicted "
            f"through {len(self.whole.anchors)} patterns that they share."
        ]

    @constant
    def workspace(self) -> Workspace:
        return self.whole.workspace

    def mean(self, x: Tensor) -> Tensor:
        return self.whole.basis.expand(self.whole.ask_anchors(_means, x), self.place)

    def marginals(self, x: Tensor) -> Marginals:
        return self.whole.combine(self.whole.ask_anchors(_moments, x), self.place)

    def covariance(self, x: Tensor) -> Tensor:
        whole = self.whole
        anchors = whole.ask_anchors(_moments, x)
        factors = whole.factors(anchors.std, self.place).mT
        by_anchor = whole.ask_anchors(_correlations, x) * factors[:, None] * factors[..., None]
        features = whole.basis.leverage_features(anchors.mean)
        return by_anchor.sum(0) + features @ features.mT * whole.basis.rest.variance[self.place]

    def draws(self, count: int, seed: int) -> Draws:
        draws = self.whole.draws(count, seed)
        return draws._replace(at=lambda x: draws.at(x)[..., self.place])

    def exact_gap(self, x: Tensor) -> Gap:
        """By the triangle inequality, its mean and its std move by at most Σ |loading| × theirs."""
        gaps = self.whole.ask_anchors(_gaps, x)
        reach = self.whole.basis.loadings[:, self.place].abs()
        std = root(self.marginals(x).variance)
        slack = (root(gaps.upper) - root(gaps.lower)) @ reach
        return Gap(
            lower=(std - slack).clamp_min(0).square(),
            upper=(std + slack).square(),
            variance=(root(gaps.variance) @ reach).square(),
            shift=gaps.shift @ reach,
        )
