"""The outputs of a `Principal` together, and the rows that they give its anchors."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gaussure._core.answers import Draws
from gaussure._core.data import Array, Rows, each, numpy_generator, stacked
from gaussure._core.sampling import Plan
from gaussure._models.model import Model
from gaussure._models.outputs.base import Fits, Outputs
from gaussure._models.outputs.basis import Basis
from gaussure._models.outputs.principal import AtAnchors, Principal
from gaussure.likelihoods._base import Observed
from gaussure.likelihoods._distribution import Distribution
from gaussure.likelihoods._warps import Warp


class ThroughComponents(Outputs):
    fits: Principal

    @property
    def fitted_places(self) -> Sequence[int]:
        return sorted(self.fits.basis.anchors.tolist())

    def map_models(self, change: Callable[[Model], Model]) -> Fits:
        return self.fits.map_anchors(change)

    def models(self) -> Sequence[Model]:
        return self.fits.remembering()

    def draws(self, count: int, seed: int) -> Draws:
        draws = self.fits.draws(count, seed)
        return draws._replace(at=lambda x: self._clip(self._unwarp(draws.at(x))))

    def draw_noise_scores(self, X: Array, plan: Plan) -> Array:
        random = numpy_generator(plan.seed)
        scores = self.fits[0].apply(X, lambda x: self.fits.draw_noise(x, plan.size, random))
        return scores.swapaxes(0, 1)

    @torch.inference_mode(False)
    @torch.no_grad()
    def left_out(self, targets: Sequence[Rows]) -> list[Distribution]:
        """A row's outputs are all left out together."""
        fits = self.fits
        pairs = zip(fits.anchors, project(fits.basis, fits.warps, targets), strict=True)
        anchors = stacked([_leave_out(model, rows) for model, rows in pairs], axes=2)
        predicted = []
        for place, (model, rows) in enumerate(zip(fits, targets, strict=True)):
            f = each(fits.combine(anchors, place), Tensor.cpu)
            predicted.append(model.observation.distribution([f], Observed.of(rows.labels()).on_cpu))
        return predicted

    def admit(self, Y: Tensor) -> Principal:
        pairs = zip(self.fits, Y.mT, strict=True)
        return self.fits.with_floors(model.observation.admit(y) for model, y in pairs)

    @torch.inference_mode(False)
    @torch.no_grad()
    def update(self, targets: Sequence[Rows], seed: int) -> Fits:
        """The anchors take in the rows' projections, and the basis stays."""
        fits = self.admit(torch.stack([rows.labels().y for rows in targets], 1))
        pairs = zip(fits.anchors, project(fits.basis, fits.warps, targets), strict=True)
        return fits._with(anchors=tuple(model.update(rows, seed) for model, rows in pairs))

    def _unwarp(self, z: Tensor) -> Tensor:
        if not self.fits.warps:
            return z
        pairs = zip(self.fits.warps, z.unbind(-1), strict=True)
        return torch.stack([warp.inverse(own) for warp, own in pairs], -1)

    def _clip(self, y: Tensor) -> Tensor:
        floors = torch.full((len(self.fits),), -torch.inf)
        floors[list(self.fits.floored)] = 0
        return y.maximum(floors.to(y))


def _leave_out(model: Model, rows: Rows) -> AtAnchors:
    """Returns an anchor's left-out moments, with its noise as a part of its function's std."""
    labels = rows.labels()
    predicted = model.left_out(rows, Observed.of(labels._replace(noise=None)).on_cpu)
    std = labels.y.new_tensor(predicted.std)
    return AtAnchors(labels.y.new_tensor(predicted.mean), std, torch.zeros_like(std))


def put_on_scales(warps: Sequence[Warp], targets: Sequence[Rows]) -> Tensor:
    """Returns (n, outputs): the targets on their scales, with NaN in their gaps."""
    Y = torch.stack([rows.labels().y for rows in targets], 1)
    for place, warp in enumerate(warps):
        is_known = ~Y[:, place].isnan()
        known = targets[place].labels().take(is_known)
        Y[is_known, place] = warp.rows(known).y
    return Y


def project(basis: Basis, warps: Sequence[Warp], targets: Sequence[Rows]) -> list[Rows]:
    """Returns the rows of each anchor. What gaps in the outputs leave open is a known error."""
    values, doubts = basis.project(put_on_scales(warps, targets))
    projected = []
    for place, y, noise in zip(basis.anchors.tolist(), values.mT, doubts.mT, strict=True):
        rows = targets[place]
        if (given := rows.stored.noise) is not None:
            noise = noise + (warps[place].variance(given, y) if warps else given)
        data = rows.stored._replace(y=y.contiguous(), noise=noise if noise.any() else None)
        projected.append(replace(rows, stored=data))
    return projected
