"""Everything that a fitted classifier knows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.values import Value
from gaussure._estimators.baseline import Logistic
from gaussure._estimators.outline import Outline, table_summary
from gaussure._estimators.sketch import Sketch
from gaussure._fitted.latents import Latents
from gaussure._tables.encode.labels import LabelSet, read_labels
from gaussure._tables.encode.schema import Schema
from gaussure.likelihoods._links import Classes

_SURE = 1e-12  # No quadrature resolves a smaller chance.


class ClassState(Value, tag="ClassState"):
    latents: Latents
    labels: LabelSet
    schema: Schema
    history: tuple[dict[str, Any], ...]
    tried: tuple[dict[str, Any], ...]
    skipped: int
    line: Logistic
    scores: Tensor | None = None  # sorted conformal scores, once calibrated
    sketch: Sketch = Sketch()

    @property
    def outlines(self) -> list[Outline]:
        own = self.latents
        rest = own.likelihood, own.evidence, own.posteriors[0].holds_rows
        return [Outline(own.kernel, own.method, own.certificate, *rest)]

    @property
    def names(self) -> list[str]:
        """Of the classes or the labels, as text."""
        if self.labels.several:
            return [name or f"y{j}" for j, name in enumerate(self.schema.targets)]
        return [f"{v:.0f}" if isinstance(v, float) else str(v) for v in self.labels.values]

    @property
    def _classes(self) -> Classes:
        assert isinstance(self.latents.likelihood, Classes)
        return self.latents.likelihood

    def truth(self, y: Any, rows: int) -> tuple[Array, Any]:
        """y as 0/1, shaped like the probabilities; and which rows have a target."""
        cells, present, names = read_labels(y, rows)
        cells = self.schema.in_order(cells, names)
        if not self.labels.several:
            codes = np.where(present, self.labels.codes(cells), -1)
            return (codes[:, None] == np.arange(len(self.names))) + 0.0, present
        return cells + 0.0, present

    def probabilities(self, X: Any) -> Array:
        """(n, classes or labels)."""
        return self._completed(self._classes._probabilities(*self._moments(X)).cpu())

    def bands(self, X: Any, level: float) -> Array:
        """(2, n, classes or labels): how far the probabilities themselves are in doubt."""
        ends = self._classes._band(*self._moments(X), level).movedim(2, 0).cpu().numpy()
        return ends if ends.shape[2] > 1 else np.concatenate([1 - ends[::-1], ends], 2)

    def _moments(self, X: Any) -> tuple[Tensor, Tensor]:
        """A missing input adds its doubt to that of the latent functions."""
        rows, latents = self.schema.encode(X, "GPClassifier"), self.latents
        mean, variance = latents.by_chunk(rows.X).unbind(2)
        doubt = rows.doubt(lambda X: latents.by_chunk(X)[..., 0].cpu().numpy())
        return mean, variance + mean.new_tensor(doubt)

    def baseline(self, X: Any) -> Array:
        """The probabilities from a logistic regression on the same training rows."""
        logits = torch.from_numpy(self.line.logits(self.schema.inputs(X)))
        return self._completed(self._classes._link(logits))

    def _completed(self, outputs: Tensor) -> Array:
        chances = outputs.numpy().clip(_SURE, 1 - _SURE)
        if self.labels.several:
            return chances
        chances = np.c_[1 - chances, chances] if len(self.labels.values) == 2 else chances
        return chances / chances.sum(1, keepdims=True)

    def summary(self) -> dict[str, Any]:
        return table_summary(self, {"classes": None if self.labels.several else self.labels.values})
