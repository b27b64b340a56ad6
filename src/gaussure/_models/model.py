"""A fitted model of one target: latent functions, and an observation of them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Self, cast

import torch
from torch import Tensor

from gaussure._core.answers import Draws
from gaussure._core.data import Array, Marginals, Rows, as_tensor, each, join
from gaussure._core.devices import CPU, has_room, moved
from gaussure._core.errors import GaussureError
from gaussure._core.sampling import Plan
from gaussure._core.values import WithConstants, constant
from gaussure._models.certification import certify_mixture, certify_product
from gaussure._models.gp import GP, Estimates
from gaussure._models.latent import Latent, StepAhead
from gaussure._models.series.layout import History
from gaussure._models.workspace import Workspace
from gaussure.likelihoods._base import PLAIN, Likelihood, Moments, Observed
from gaussure.likelihoods._distribution import Distribution
from gaussure.likelihoods._observations.base import (
    Evidence,
    Interval,
    Joints,
    Observation,
    share_out,
)
from gaussure.likelihoods._observations.clipped import Clipped
from gaussure.likelihoods._observations.direct import Direct
from gaussure.likelihoods._observations.hurdle import ZeroOrAmount
from gaussure.likelihoods._observations.mixture import Mixture
from gaussure.likelihoods._observations.warped import Warped
from gaussure.likelihoods._warps import Warp
from gaussure.methods import Stack
from gaussure.methods._base import Method
from gaussure.methods._certificate import Certificate

_ROWS_AT_ONCE = 1024  # of those that a function never saw, among left-out rows


class Model(WithConstants, tag="Model"):
    """Each answer asks the latent functions for their posterior, and the observation for y's.

    An X is any number of encoded rows as an array, and its answers are on the CPU. An x is a chunk
    of them as a tensor, and the answers of the methods that end in `_at` are differentiable in it.
    """

    latents: tuple[Latent, ...]  # which are independent
    observation: Observation
    _core = "latents.0"  # A file names its first function's tensors as the model's own.

    def __post_init__(self) -> None:
        if len(self.latents) != self.observation.size:
            raise ValueError("the latent functions do not suit their observation")

    # Building models.

    @staticmethod
    def of(latent: Latent, warp: Warp | None = None, unbiased: bool = False) -> "Model":
        """Returns the model of one function under its own likelihood, on any `warp`'s scale."""
        direct = Direct(latent.likelihood)
        return Model((latent,), direct if warp is None else Warped(direct, warp, unbiased))

    @staticmethod
    def mixture(models: Sequence["Model"], weights: Sequence[float]) -> "Model":
        """Returns the weighted average of the models. The first leads."""
        pairs = zip(weights, models, strict=True)
        parts = [(weight * share, part) for weight, model in pairs for share, part in model.parts]
        latents = tuple(latent for _, part in parts for latent in part.latents)
        observations = [part.observation for _, part in parts]
        return Model(latents, Mixture.of(observations, [weight for weight, _ in parts]))

    @staticmethod
    def hurdle(amount: "Model", chance: "Model", factor: float = 1.0) -> "Model":
        """Returns the model whose y is `factor` times the amount with that chance, or else 0."""
        observation = ZeroOrAmount(amount.observation, chance.observation, factor)
        return Model((*amount.latents, *chance.latents), observation)

    def clip(self, low: float | None, high: float | None) -> "Model":
        """Returns the model whose y stops at these limits."""
        if low is None and high is None:
            return self
        return Model(self.latents, Clipped.around(self.observation, low, high))

    def map_gps(self, change: Callable[[GP], GP]) -> Self:
        """Returns the model with each GP changed, in a way that the observation need not know."""
        return self._with(latents=tuple(latent.map_members(change) for latent in self.latents))

    # The models that it is made of.

    @constant
    def parts(self) -> list[tuple[float, "Model"]]:
        """The models of which it is a mixture, with their weights; or else itself alone."""
        weights, observations = zip(*self.observation.parts, strict=True)
        return [*zip(weights, self._split(observations), strict=True)]

    @constant
    def factors(self) -> dict[str, "Model"]:
        """By name, the models of which its y is the product. The leading one is unnamed."""
        factors = self.observation.factors
        return dict(zip(factors, self._split([*factors.values()]), strict=True))

    @constant
    def members(self) -> tuple["Model", ...]:
        """Each of its GPs as a model of its own, on its own scale. The leader is first."""
        return tuple(
            Model((gp,), observation)
            for factor in self.factors.values()
            for _, part in factor.parts
            for gp, observation in part.latents[0].observe_members(part.observation)
        )

    @property
    def observations(self) -> list[Observation]:
        """That of each latent function alone."""
        return [part.observation for factor in self.factors.values() for _, part in factor.parts]

    def blocks(self, x: Tensor) -> Iterator[tuple[Tensor, "Model"]]:
        """Yields rows that are independent of the others, with a model of them that is no batch."""
        for rows, functions, observation in self.observation.blocks(self.latents, x):
            yield rows, Model(tuple(cast(Sequence[Latent], functions)), observation)

    def _split(self, observations: Sequence[Observation]) -> list["Model"]:
        """Returns a model for each observation, which take its latent functions in turn."""
        pairs = zip(share_out(observations), observations, strict=True)
        return [Model(self.latents[places], observation) for places, observation in pairs]

    @property
    def gps(self) -> tuple[GP, ...]:
        return tuple(gp for latent in self.latents for gp in latent.members)

    @property
    def lead(self) -> GP:
        """The GP whose kernel and features stand for the model."""
        return self.latents[0].lead

    def lead_inputs(self, x: Tensor) -> Tensor:
        """Returns the rows as the leader takes them, without any labels that it does not read."""
        return self.latents[0].lead_inputs(x)

    # What it is.

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood that users are shown: a hurdle's own, and otherwise the leader's."""
        if len(self.factors) == 1:
            return self.lead.likelihood
        # A stack's own likelihood has no noise variance, so the hurdle shows its leader's.
        return self.observation.likelihood._with(variance=self.lead.likelihood._noise)

    @property
    def binding_likelihood(self) -> Likelihood:
        """The one that more rows must suit. What the default chose for a series gives way."""
        return self.likelihood if self.history is None else self.observation.likelihood

    @property
    def method(self) -> Method:
        return self.latents[0].method

    @property
    def warp(self) -> Warp | None:
        return self.observation.warp

    @property
    def transform(self) -> str:
        """The name of its scale."""
        return "none" if self.warp is None else self.warp.kind

    @property
    def estimates(self) -> Estimates:
        """The fitted values of each factor's leader, with their intervals."""
        return {
            f"{factor}: {name}" if factor else name: estimate
            for factor, model in self.factors.items()
            for name, estimate in (model.lead.estimates or {}).items()
        }

    @property
    def log_evidence(self) -> float:
        """The log evidence of the leaders, for a mean function that is known, as users read it."""
        first, *others = self.factors.values()
        return first.lead.plain_evidence + sum(model.lead.log_evidence for model in others)

    @property
    def row_count(self) -> int:
        return max(model.lead.certificate.rows for model in self.factors.values())

    @property
    def grows(self) -> bool:
        """Whether its size follows the number of rows."""
        return all(gp.posterior.grows for gp in self.gps)

    @property
    def holds_every_row(self) -> bool:
        """Whether it, or some GP of it, keeps all the training rows."""
        return self.history is not None or any(gp.posterior.grows for gp in self.gps)

    @property
    def holds_rows(self) -> bool:
        """Whether it keeps any training inputs, or their embeddings."""
        return self.history is not None or any(gp.holds_rows for gp in self.gps)

    @property
    def has_networks(self) -> bool:
        """Whether a kernel's network or a stack's gate has learned from its rows' targets."""
        if self.history is not None:
            return False
        is_stack = any(isinstance(latent.method, Stack) for latent in self.latents)
        return is_stack or any(gp.extrapolation is not None for gp in self.gps)

    @property
    def history(self) -> History | None:
        """Its rows as dated series, if it keeps them so."""
        return self.latents[0].dated_rows

    @property
    def certificate(self) -> Certificate:
        if len(self.factors) > 1:
            return certify_product([model.certificate for model in self.factors.values()])
        if len(self.parts) > 1:
            weights = [weight for weight, _ in self.parts]
            return certify_mixture(weights, [part.certificate for _, part in self.parts])
        return self.latents[0].certificate

    @constant
    def certified(self) -> Self:
        """The same model, once the work that a fit leaves of its certificate is done."""
        return self.map_gps(lambda gp: gp.certified)

    @constant
    def workspace(self) -> Workspace:
        spaces = [latent.workspace for latent in self.latents]
        width = max(space.width for space in spaces)
        keeps_nothing = all(space.keeps_nothing for space in spaces)
        return spaces[0]._replace(width=width, keeps_nothing=keeps_nothing)

    @constant
    def is_additive(self) -> bool:
        """Whether the mean of y needs no variance."""
        return self.observation.is_additive

    # Answers for a chunk of rows.

    def marginals_at(self, x: Tensor) -> list[Marginals]:
        return [latent.marginals(x) for latent in self.latents]

    def mean_at(self, x: Tensor, observed: Observed) -> Tensor:
        if not self.is_additive:
            return self.moments_at(x, observed).mean
        if len(self.latents) == 1:
            return self.latents[0].mean(x)
        means = torch.stack([latent.mean(x) for latent in self.latents])
        return means.new_tensor([weight for weight, _ in self.parts]) @ means

    def moments_at(self, x: Tensor, observed: Observed) -> Moments:
        return self.observation.moments(self.marginals_at(x), observed)

    def interval_at(self, x: Tensor, observed: Observed, half: Tensor) -> Interval:
        """The central interval that reaches `half` standard scores to either side."""
        return self.observation.interval(self.marginals_at(x), observed, half)

    def covariance_at(self, x: Tensor, observed: Observed) -> Tensor:
        joints = Joints(self.latents, x)
        return self.observation.covariance(self.marginals_at(x), joints, observed)

    # Answers for any number of rows.

    def mean(self, X: Array, observed: Observed = PLAIN) -> Array:
        def of_chunk(x: Tensor, rows: slice) -> Tensor:
            return self.mean_at(x, observed if observed is PLAIN else observed.take(rows, x))

        return self.workspace.map(X, of_chunk).numpy()

    def marginals(self, X: Array) -> list[Marginals]:
        """Returns the marginals of each latent function."""

        def marginals_of(latent: Latent) -> Marginals:
            return latent.workspace.map(X, lambda x, _: latent.marginals(x))

        return [marginals_of(latent) for latent in self.latents]

    def predict(self, X: Array, observed: Observed) -> Distribution:
        return self._on_cpu.distribution(self.marginals(X), observed)

    @torch.inference_mode(False)
    def joint(self, X: Array, observed: Observed) -> tuple[Array, Array]:
        """Returns the mean and the covariance."""
        device, width, *_ = self.workspace
        need = 8 * len(X) * (5 * len(X) + 3 * width)  # bytes, with the temporary matrices
        if not has_room(need, device):
            raise GaussureError(
                f"The covariance of {len(X):,} rows needs {need / 1e9:,.1f} GB, more "
                "than is free; ask for fewer rows, or use return_std=True."
            )
        with torch.inference_mode() if self.workspace.keeps_nothing else torch.no_grad():
            x = as_tensor(X, device)
            mean, covariance = self.observation.joint(
                self.marginals_at(x), Joints(self.latents, x), observed.take(slice(None), x)
            )
        return mean.cpu().numpy(), covariance.cpu().numpy()

    def covariance(self, X: Array, observed: Observed) -> Array:
        return self.joint(X, observed)[1]

    @torch.inference_mode(False)
    @torch.no_grad()
    def sample(self, X: Array, observed: Observed, plan: Plan) -> Array:
        """Returns joint draws of y, (draws, n)."""
        device = self.workspace.device
        need = 8 * 4 * len(X) * plan.size
        if not has_room(need, device):
            raise GaussureError(
                f"{plan.size:,} draws of {len(X):,} rows need {need / 1e9:,.1f} GB, more than is "
                "free; ask for fewer, or use total."
            )
        x = as_tensor(X, device)
        y = self.observation.sample(self.latents, x, observed.take(slice(None), x), plan)
        return y.cpu().numpy()

    def draws(self, count: int, seed: int) -> Draws:
        """Whole functions in y's units."""
        return self.observation.draws(self.latents, count, seed)

    def apply(self, X: Array, function: Callable[[Tensor], Tensor]) -> Array:
        """Returns the values of any function of the rows, computed a chunk at a time."""
        return self.workspace.for_any_question.tabulate(X, function)

    def guide_mean(self, X: Array) -> Array:
        """The mean whose changes make up the variance from a missing cell. No limit clips it."""
        latent = self.latents[0].guides_by_function or not self.likelihood._traits.additive
        return self._guide_mean(X, Observed(latent=latent))

    def _guide_mean(self, X: Array, observed: Observed) -> Array:
        guide = self._guide
        if guide.is_additive:
            return guide.mean(X, observed)

        def of_chunk(x: Tensor, _: slice) -> Tensor:
            fs = [latent.rough_marginals(x) for latent in guide.latents]
            return guide.observation.moments(fs, observed).mean

        return guide.workspace.map(X, of_chunk).numpy()

    @property
    def at_mode(self) -> "Model":
        """A cheaper model for a rough summary, with each latent function at its mode."""
        latents = tuple(latent.at_mode for latent in self.latents)
        return Model(latents, self.observation.follow(latents))

    @constant
    def _guide(self) -> "Model":
        """A cheaper model with about the same mean. A hurdle needs both of its factors."""
        if isinstance(hurdle := self.observation.unclipped, ZeroOrAmount):
            amount, chance = (factor._guide for factor in self.factors.values())
            return Model.hurdle(amount, chance, hurdle.factor)
        latent = self.latents[0].guide
        return Model((latent,), self.observation.with_likelihood(latent.likelihood))

    @constant
    def _on_cpu(self) -> Observation:
        return moved(self.observation, CPU)

    # Its training rows, and more.

    @torch.inference_mode(False)
    @torch.no_grad()
    def left_out(self, rows: Rows, observed: Observed) -> Distribution:
        """Each row's distribution, from the others. `rows` are all those that it was fitted to."""
        evidence = self.observation.evidence(rows, self.latents)
        fs = [_leave_out(*pair, rows) for pair in zip(self.latents, evidence, strict=True)]
        return self._on_cpu.distribution([each(f, Tensor.cpu) for f in fs], observed)

    def one_step_ahead(self, most: int) -> list[StepAhead]:
        """Returns later rows of up to `most` series of its history, each from the earlier ones."""
        return self.latents[0].one_step_ahead(most)

    @torch.no_grad()
    def leading_rows(self, rows: Rows) -> Rows:
        """Returns the rows that bear on the leader, with their targets on its scale."""
        return self.observation.evidence(rows, self.latents)[0].rows

    def admit(self, y: Tensor) -> Self:
        """The same model, less any inferred limit that these targets go past."""
        observation = self.observation.admit(y)
        model = self._with(observation=observation)
        pairs = zip(model.latents, model.observations, strict=True)
        model = model._with(latents=tuple(latent.with_observation(own) for latent, own in pairs))
        if observation.limits == self.observation.limits:
            return model
        return model.map_gps(
            lambda gp: gp._with(likelihood=gp.likelihood._censored_at(*observation.limits))
        )

    @torch.inference_mode(False)
    @torch.no_grad()
    def update(self, rows: Rows, seed: int) -> "Model":
        """The same model, conditioned on these rows as well."""
        y = rows.labels().y
        model = self.admit(y)
        observation, stays = model.observation.keep_possible(y)
        latents = [*itertools.compress(model.latents, stays)]
        updated = [
            latent.update(evidence.rows, seed) if len(evidence.rows) else latent
            for latent, evidence in zip(latents, observation.evidence(rows, latents), strict=True)
        ]
        return Model(tuple(updated), observation.follow(updated))


def _leave_out(latent: Latent, evidence: Evidence, rows: Rows) -> Marginals:
    """The function at all the rows. One that it never saw is predicted as a new row is."""
    seen = latent.left_out(evidence.rows)
    if evidence.places is None:
        return seen
    everyone = torch.arange(len(rows), device=rows.device)
    others = everyone[~torch.isin(everyone, evidence.places)]
    unseen = [latent.marginals(chunk.X) for chunk in rows.subset(others).chunks(_ROWS_AT_ONCE)]
    pieces = [f._replace(diagnostics=None) for f in (seen, *unseen)]
    return join(pieces).take(torch.cat([evidence.places, others]).argsort())
