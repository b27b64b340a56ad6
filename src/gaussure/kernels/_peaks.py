"""Finds the strongest cycles in a sample of rows, to start periodic kernels from."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gaussure._core.data import Data, Rows

MAX_COLUMNS = 4
_ROWS = 1000
_MAX_CYCLES = 500
_OVERSAMPLING = 8


class Peak(NamedTuple):
    column: int
    frequency: float  # cycles for each unit of the column
    power: float  # the variance that it explains


def strongest(sample: Data, count: int) -> list[Peak]:
    """Up to `count` cycles along single columns, by matching pursuit after a quadratic trend.

    The rows need not be evenly spaced. Cycles are sought from 1.5 to 500 in a column's range.
    """
    X, y, *_ = Rows(sample).sample(_ROWS, seed=0).all()
    X, y = X.cpu(), y.cpu()
    low, span = X.amin(0), (X.amax(0) - X.amin(0)).clamp_min(1e-300)
    unit = (X - low) / span
    grids = [_cycles(column) for column in unit.mT]
    waves = [
        torch.exp(2j * math.pi * g[:, None] * c).to(torch.complex64)
        for g, c in zip(grids, unit.mT, strict=True)
    ]
    design = torch.cat([torch.ones_like(y)[:, None], unit, unit.square()], 1)
    residual = _unexplained(design, y)
    peaks: list[Peak] = []
    while len(peaks) < count and len(y) > design.shape[1] + 4 and residual.any():
        direction = (residual / residual.norm()).to(torch.complex64)
        strengths = [(wave @ direction).abs() for wave in waves]
        tops = [(float(s.max()), j, int(s.argmax())) for j, s in enumerate(strengths) if len(s)]
        if not tops:
            break
        _, column, place = max(tops)
        design = torch.cat([design, torch.view_as_real(waves[column][place]).double()], 1)
        before, residual = residual, _unexplained(design, y)
        power = float(before.square().mean() - residual.square().mean())
        peaks.append(Peak(column, float(grids[column][place] / span[column]), power))
    return peaks


def _cycles(unit: Tensor) -> Tensor:
    """Candidates up to the Nyquist frequency of the smallest gap, or to the limit.

    Rows that are not evenly spaced show cycles far shorter than their usual gap.
    """
    gaps = unit.unique().diff()
    finest = float(gaps.kthvalue(len(gaps) // 20 + 1).values) if len(gaps) else math.inf
    highest = min(0.5 / finest, _MAX_CYCLES)
    return torch.arange(1.5, max(highest, 1.5), 1 / _OVERSAMPLING, dtype=torch.float64)


def _unexplained(design: Tensor, y: Tensor) -> Tensor:
    return y - design @ torch.linalg.lstsq(design, y[:, None], driver="gelsd").solution[:, 0]


def unexplained_variance(sample: Data, peaks: list[Peak]) -> float:
    """What a quadratic trend and these cycles leave of the variance of a series."""
    x, y = sample.X[:, 0].cpu(), sample.y.cpu()
    x = x - x.min()
    unit = x / x.max().clamp_min(1e-300)
    phases = 2 * math.pi * x[:, None] * x.new_tensor([peak.frequency for peak in peaks])
    design = torch.column_stack([unit**0, unit, unit**2, phases.cos(), phases.sin()])
    return float(_unexplained(design, y).square().sum()) / max(len(y) - design.shape[1], 1)
