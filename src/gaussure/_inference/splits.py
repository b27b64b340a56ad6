"""The ways to hold rows out."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from gaussure._core.data import Rows, generator, spreads
from gaussure._core.errors import GaussureError
from gaussure._inference.specification import Split

MIN_ROWS = 10


def hold_out(rows: Rows, seed: int, share: float) -> Split:
    """At random, in whole blocks: this share of the rows, or more of few and less of many."""
    if len(rows) < MIN_ROWS:
        raise GaussureError(
            f"This model needs at least {MIN_ROWS} rows, since it holds some out, and there are "
            f"{len(rows)}; use a kernel with no network, and method Exact."
        )
    count = int(min(max(share * len(rows), min(0.2 * len(rows), 300)), 10_000))
    order = torch.randperm(len(rows), generator=generator(seed))
    if rows.blocks is None:
        return Split(order[:count].to(rows.device), order[count:].to(rows.device))
    held = _whole_blocks(rows.blocks, count, seed)[order]
    return Split(order[held].to(rows.device), order[~held].to(rows.device))


def _whole_blocks(blocks: Tensor, count: int, seed: int) -> Tensor:
    """Whether each row is in random blocks of about `count` rows in all. The largest never is."""
    _, blocks, sizes = blocks.cpu().unique(return_inverse=True, return_counts=True)
    order = torch.randperm(len(sizes), generator=generator(seed + 1))
    order = order[order != sizes.argmax()]
    taken = order[sizes[order].cumsum(0) - sizes[order] < count]
    return torch.isin(blocks, taken)


def gaps(rows: Rows, seed: int) -> Split:
    """Holds out a tenth of the rows, in equal shares of gaps from one row to a hundredth of all.

    Users ask about new regions as well as new rows, and the best models for each differ.
    """
    if rows.blocks is not None:  # Blocks are gaps of the table's own.
        return hold_out(rows, seed, 0.1)
    points = (rows.all().X / spreads(rows)[1]).cpu().numpy()
    order = torch.randperm(len(rows), generator=generator(seed))
    tree, held, used = KDTree(points, balanced_tree=False), np.zeros(len(rows), bool), 0
    for size in np.geomspace(1, len(rows) / 100, 4).round().astype(int):
        count = math.ceil(len(rows) / 40 / size)
        held[tree.query(points[order[used : used + count]], [*range(1, size + 1)])[1]] = True
        used += count
    order = torch.randperm(len(rows), generator=generator(seed + 1))
    out = torch.from_numpy(held)[order]
    return Split(order[out].to(rows.device), order[~out].to(rows.device))
