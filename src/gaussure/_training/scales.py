"""The sizes in the data that a fit starts from."""

import torch

from gaussure._core.data import Data, Rows, spreads
from gaussure._core.parameters import Scales
from gaussure._fitted.trend import by_precision, target_moments


def scales_of(sample: Rows, level: float, centred: bool, learned: list[bool] | None) -> Scales:
    """`level` is the mean that was taken off the target, which a constant one is scaled by."""
    batch = sample.all()
    origin, spread = spreads(Rows(Data(batch.X, batch.y)))
    typical_weight = 1.0
    if batch.weight is not None:
        # A few huge weights, as when a point is pinned, must not set the scale for all.
        weight = batch.weight.clamp_max(batch.weight.quantile(0.9, interpolation="lower"))
        batch, typical_weight = batch._replace(weight=weight), float(weight.mean())
    mean, variance = target_moments(by_precision(Rows(batch)))
    if variance <= (1e-15 * (abs(level) + abs(mean))) ** 2:
        variance = level**2 + mean**2 or 1.0
    return Scales(
        length=spread * sample.columns**0.5,
        variance=variance + mean**2,
        noise=0.1 * variance * typical_weight,
        origin=origin if centred else None,
        sample=batch,
        learned=None if learned is None else torch.tensor(learned, device=sample.device),
    ).of_columns(None)
