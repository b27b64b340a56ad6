"""Trains a k-fold ensemble by cross-validation, so that it learns only what generalises."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gaussure._core.data import generator
from gaussure._core.run import Run
from gaussure._inference.adamw import AdamW
from gaussure._models.networks import KFoldEnsemble, each_fold
from gaussure.kernels._combination import Ranker
from gaussure.methods._draws import normal

_FOLDS = 5
_BATCH = 256
_CHECKED = 4096
_CHECK_EVERY = 20
_RATE = 0.01

# From outputs (..., rows, outputs) and the places of those rows, to a loss for each.
Loss = Callable[[Tensor, Tensor], Tensor]


def train(
    inputs: Tensor, outputs: int, loss: Loss, run: Run, seed: int, blocks: Tensor | None = None
) -> tuple[KFoldEnsemble, Tensor]:
    """The ensemble, and each row's outputs from the network that did not train on it."""
    random, device, count = generator(seed), inputs.device, len(inputs)
    ensemble = KFoldEnsemble(Ranker.of(inputs), (), inputs[:0])
    x = ensemble.prepared(inputs).float()
    fold = (torch.randperm(count, generator=random) % _FOLDS).to(device)
    if blocks is not None:  # A network would learn a block's error from its other rows.
        fold = blocks.unique(return_inverse=True)[1] % _FOLDS
    trains = fold != torch.arange(_FOLDS, device=device)[:, None]
    weights = _random(x.shape[1], 48 if count > 4000 else 24, outputs, random, device)
    # Decay acts as a prior, and spares the last bias.
    layers, bias = AdamW(weights[:-1], min(600 / count, 2.0)), AdamW(weights[-1:], 0.0)
    best = smooth = tuple(w.detach().clone() for w in weights)

    def out_of_fold(weights: tuple[Tensor, ...], rows: Tensor) -> Tensor:
        parts = [(each_fold(weights, x[part]), fold[part]) for part in rows.split(4096)]
        return torch.cat([all_[folds, torch.arange(len(folds))] for all_, folds in parts]).double()

    checked = torch.randperm(count, generator=random)[:_CHECKED].to(device)
    lowest, when = float(loss(out_of_fold(best, checked), checked).mean()), 0
    steps, entry = int(run.effort * min(max(count // 8, 300), 1200)), run.entry(x)
    if entry:
        steps, best = 0, tuple(entry[str(i)].to(device) for i in range(len(best)))
    batches = _batches(count, random)
    for step in range(1, steps + 1):
        rows = next(batches).to(device)
        losses = loss(each_fold(tuple(weights), x[rows]).double(), rows) * trains[:, rows]
        gradients = torch.autograd.grad(-losses.sum() / len(rows), weights)
        layers.step(list(gradients[:-1]), _RATE * min(step / 20, 1))
        bias.step(list(gradients[-1:]), 4 * _RATE)
        pace = max(0.02, min(8 / step, 0.3))
        smooth = tuple(s.lerp(w.detach(), pace) for s, w in zip(smooth, weights, strict=True))
        if step % _CHECK_EVERY == 0:
            score = float(loss(out_of_fold(smooth, checked), checked).mean())
            if score < lowest:
                lowest, when, best = score, step, smooth
            if step > 1.5 * when + 60 or run.left <= 0:
                break
    entry |= {str(i): weight for i, weight in enumerate(best)}
    run.mark()
    answers = out_of_fold(best, torch.arange(count, device=device))
    span = torch.stack(answers.aminmax(dim=0))
    return ensemble._with(weights=tuple(w.double() for w in best), span=span), answers


def _batches(count: int, random: torch.Generator) -> Iterator[Tensor]:
    while True:
        yield from torch.randperm(count, generator=random).split(_BATCH)[: max(count // _BATCH, 1)]


def t_loss(residual: Tensor, variance: Tensor, df: Tensor) -> Tensor:
    """Minus the log density of a Student's t of this variance."""
    width = (variance * (df - 2)).clamp_min(1e-300)
    constant = (df / 2).lgamma() - ((df + 1) / 2).lgamma() + 0.5 * (torch.pi * width).log()
    return constant + (df + 1) / 2 * (residual.square() / width).log1p()


def blurred(mean: Tensor, latent: Tensor, noise: Tensor, seed: int) -> Tensor:
    """Left-out means as inputs for a network, with enough noise to hide each row's own target.

    Among repeated rows, the mean of the others falls as the row's own value rises.
    """
    leverage = latent / (latent + noise).clamp_min(1e-300)
    size = latent.sqrt() * (3 * leverage.sqrt()).clamp_max(1) * (1 - leverage)
    return mean + size * normal(len(mean), 1, generator(seed), mean)[:, 0]


def _random(
    inputs: int, width: int, outputs: int, random: torch.Generator, device: torch.device
) -> list[Tensor]:
    """Networks whose outputs start at zero."""
    shapes = [(inputs, width), (1, width), (width, width), (1, width)]
    hidden = [
        torch.randn(_FOLDS, *s, generator=random, dtype=torch.float32) / max(s[0], 4) ** 0.5
        for s in shapes
    ]
    last = [hidden[0].new_zeros(_FOLDS, size, outputs) for size in (width, inputs, 1)]
    gain = hidden[0].new_ones(_FOLDS, 1, inputs)
    return [w.to(device).requires_grad_() for w in (gain, *hidden, *last)]
