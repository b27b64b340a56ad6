"""What the commands make of a classifier's probabilities."""

from typing import Any

import numpy as np
import pyarrow as pa

from gaussure import _chances as chances
from gaussure import _conformal as conformal
from gaussure._cli.console import say
from gaussure._errors import counted, positive_number
from gaussure._estimators.class_state import ClassState
from gaussure._estimators.classifier import GPClassifier


def predictions(gp: GPClassifier, X: pa.Table, level: float) -> dict[str, Any]:
    """The class, or each label; each probability; and the set, if it is calibrated."""
    now, level = gp._fitted, positive_number("level", level, below=1)
    own, names = now.probabilities(X), np.array(now.names, object)
    each = {f"p_{name}": column for name, column in zip(names, own.T, strict=True)}
    if now.labels.several:
        return dict(zip(names, own.T > 0.5, strict=True)) | each
    result = {"class": pa.array(now.labels.array[own.argmax(1)].tolist())} | each
    if now.scores is None:
        return result
    sets = conformal.class_sets(own, now.scores.cpu().numpy(), level)
    return result | {"set": ["|".join(names[inside]) for inside in sets]}


def scores(parts: list[tuple[GPClassifier, pa.Table, pa.Table]], level: float) -> dict[str, float]:
    """Pooled over models, each with its rows. A fold's model may lack a rare class."""
    states: list[ClassState] = [gp._fitted for gp, *_ in parts]
    width, pairs = max(len(now.names) for now in states), []
    for now, (_, X, y) in zip(states, parts, strict=True):
        both = np.stack([now.probabilities(X), now.truth(y, len(X))[0]])
        pairs.append(np.pad(both, ((0, 0), (0, 0), (0, width - len(now.names)))))
    (own, truth), now = np.concatenate(pairs, 1), states[0]
    if not now.labels.several and (new := int((~truth.any(1)).sum())):
        say(f"Counted {counted(new, 'row')} of a class that the fit never saw as wrong.")
    result = chances.scores(own, truth, now.labels.several)
    if now.scores is None:
        return result
    sets = conformal.class_sets(own, now.scores.cpu().numpy(), level)
    return result | {"coverage": (sets * truth).sum(1).mean(), "set_size": sets.sum(1).mean()}
