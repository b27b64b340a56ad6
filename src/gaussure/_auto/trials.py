"""The record of what "auto" tried, and the rule for preferring a more complex model."""

from gaussure._auto.single import Trained
from gaussure._core.data import Array
from gaussure._core.run import Run
from gaussure.likelihoods import Gaussian
from gaussure.methods._base import Method


def note(run: Run, gp: Trained, score: float, by: str, method: Method | None = None) -> None:
    """`score` is in nats a row, and lower is better among entries with the same `by`."""
    recipe = gp.recipe
    run.tried.append(
        {
            "kernel": repr(recipe.kernel or gp.kernel),
            "method": repr(method or gp.method),
            "likelihood": repr(recipe.likelihood or Gaussian()),
            "target_transform": "log" if recipe.transform == "log" else "none",
            "score": score,
            "by": by,
        }
    )


def clearly_better(new: Array, old: Array, least: float = 0.01) -> bool:
    """Whether these log densities gain `least` a row, five nats in all, and a standard error."""
    gain = (new - old).clip(-20, 20)
    return bool(gain.mean() > max(least, 5 / len(gain), gain.std() / len(gain) ** 0.5))
