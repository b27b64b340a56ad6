"""One fit to several tasks, as a model of each."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from gaussure._core.answers import Draws
from gaussure._core.data import Marginals, Rows, drop_missing_targets, each
from gaussure._core.devices import CPU, moved
from gaussure._models.gp import GP, MeanFunction
from gaussure._models.model import Model
from gaussure._models.outputs.base import Fits, Outputs, add_missing_rows, stack_draws
from gaussure.kernels._tasks import OverOutputs
from gaussure.likelihoods._base import Observed
from gaussure.likelihoods._distribution import Distribution
from gaussure.likelihoods._warps import Warp
from gaussure.methods._exact import ExactPosterior


def of_task(
    joint: Model, task: int, level: float, log_jacobian: float = 0.0, warp: Warp | None = None
) -> Model:
    """The model of one task. Its GPs keep the joint posterior, and embed rows as this task's.

    `log_jacobian` takes the evidence back to the units in which the rows were given, and `warp` is
    the scale on which the task was fitted.
    """

    def for_task(gp: GP) -> GP:
        share = gp.kernel.noise[task] if isinstance(gp.kernel, OverOutputs) else 1
        return gp._with(
            kernel=gp.kernel._with(_task=task),
            likelihood=gp.likelihood._with_noise(gp.likelihood._noise * share),
            mean_function=MeanFunction(level),
            correction=gp.correction + log_jacobian,
        )

    members = [Model.of(for_task(gp), warp) for gp in joint.certified.gps]
    return Model.mixture(members, [weight for weight, _ in joint.parts])


class Coupled(Outputs):
    """Targets whose models share their posteriors. Their noises are independent."""

    share_posteriors = True

    def draws(self, count: int, seed: int) -> Draws:
        """With one seed, every target reads its values off the same joint draws."""
        return stack_draws([model.draws(count, seed) for model in self.fits])

    @property
    def can_leave_out(self) -> bool:
        return isinstance(self.fits[0].lead.posterior, ExactPosterior)

    @torch.no_grad()
    def left_out(self, targets: Sequence[Rows]) -> list[Distribution]:
        """All the targets of a row are left out together, since a new row has none of them."""
        if not self.can_leave_out:
            return super().left_out(targets)
        is_known = torch.stack([~rows.stored.y.isnan() for rows in targets], 1)
        posteriors = (cast(ExactPosterior, gp.posterior) for gp in self.fits[0].gps)
        by_member = [_left_out_errors(posterior, is_known) for posterior in posteriors]
        distributions = []
        for task, (model, rows) in enumerate(zip(self.fits, targets, strict=True)):
            present = drop_missing_targets(rows)
            z = model.leading_rows(present).labels().y
            fs = []
            for gp, errors in zip(model.gps, by_member, strict=True):
                error, variance = (part[is_known[:, task], task] for part in errors)
                fs.append(Marginals(z - error, variance, gp.likelihood._noise.expand_as(z)))
            observed = Observed.of(each(present.labels(), Tensor.cpu))
            of_present = moved(model.observation, CPU).distribution(moved(tuple(fs), CPU), observed)
            distributions.append(add_missing_rows(of_present, model, rows))
        return distributions

    def update(self, targets: Sequence[Rows], seed: int) -> Fits:
        """Every target learns from each one's rows."""
        latest = self.fits[0]
        models = list(self.fits)
        for place, rows in enumerate(map(drop_missing_targets, targets)):
            if len(rows):
                latest = _share_posteriors(models[place], latest).update(rows, seed).certified
                models[place] = latest
        return tuple(_share_posteriors(model, latest) for model in models)


def _left_out_errors(posterior: ExactPosterior, is_known: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each value's error without its whole row, and the variance of its function.

    Like `is_known`, both are (rows, tasks). With P = A⁻¹, the values I of a row have the errors
    P[I, I]⁻¹ α[I], whose covariance is P[I, I]⁻¹.
    """
    places = torch.zeros_like(is_known, dtype=torch.long)
    places.mT[is_known.mT] = posterior.X[:, -1].argsort(stable=True)
    blocks = torch.cholesky_inverse(posterior.factor)[places[:, :, None], places[:, None]]
    identity = torch.eye(is_known.shape[1]).to(blocks)
    covariance = blocks.where(is_known[:, :, None] & is_known[:, None], identity).inverse()
    errors = (covariance @ posterior.alpha[places][..., None])[..., 0]
    return errors, (covariance.diagonal(dim1=1, dim2=2) - posterior.noise[places]).clamp_min(0)


def _share_posteriors(model: Model, source: Model) -> Model:
    """Returns the model of one task, with the posteriors that another task's model has."""
    latents = [
        own.with_lead(own.lead._with(posteriors=gp.posteriors, certificate=gp.certificate))
        for own, gp in zip(model.latents, source.gps, strict=True)
    ]
    return model._with(latents=tuple(latents))
