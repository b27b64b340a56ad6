"""Everything that a fitted estimator knows, and its passage to and from a file."""

import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from gaussure._bases.base import Features
from gaussure._bases.fastfood import FastfoodMap
from gaussure._bases.fourier import FourierMap
from gaussure._bases.inducing import InducingMap
from gaussure._bases.interpolation import Lattice
from gaussure._bases.layers import LayeredMap
from gaussure._bases.mercer import MercerMap
from gaussure._certificate import Certificate
from gaussure._distributions.base import Array, Distribution
from gaussure._errors import GaussureError, brief
from gaussure._estimators.baseline import Baseline
from gaussure._estimators.settings import BUILT_IN
from gaussure._fitted.base import Fitted
from gaussure._fitted.committee import Committee
from gaussure._fitted.fence import Fence
from gaussure._fitted.logged import Logged
from gaussure._fitted.single import Fit
from gaussure._fitted.stacked import Stacked
from gaussure._fitted.transient import Transient
from gaussure._kernels.combination import Product, Sum
from gaussure._kernels.network import Scaler
from gaussure._kernels.scaled import Ranker
from gaussure._methods.deep_gp import DeepGPPosterior
from gaussure._methods.engine import Sums
from gaussure._methods.exact import ExactPosterior
from gaussure._methods.finite import FinitePosterior
from gaussure._methods.grids.kiss import FactoredKiss, IteratedKiss
from gaussure._methods.grids.structured import StructuredPosterior
from gaussure._methods.linear import LinearMap
from gaussure._methods.neighbors.method import NeighborsPosterior
from gaussure._methods.neighbors.sites import Metric, Space
from gaussure._model import Model
from gaussure._store import container, tree
from gaussure._tables.calendar import Pace
from gaussure._tables.columns import Boolean, Category, Date, Ignored, Number
from gaussure._tables.gaps import Gaps
from gaussure._tables.schema import Schema
from gaussure._trend import Trend
from gaussure._values.hyper import as_numbers
from gaussure._values.text import parse
from gaussure._values.value import Value

Path = str | os.PathLike[str]


class State(Value):
    """One immutable object, so that a refit takes effect all at once or not at all."""

    fits: tuple[Fitted, ...]  # one for each target
    schema: Schema
    history: tuple[dict[str, Any], ...] = ()
    tried: tuple[dict[str, Any], ...] = ()
    scores: Tensor | None = None  # sorted conformal scores, once calibrated
    skipped: int = 0  # rows that had no target
    line: Baseline | None = None
    digest: tuple[int, ...] | None = None  # checksums of the training rows
    pieces: ClassVar[Transient] = Transient()  # those rows, as each call brought them

    @property
    def notes(self) -> list[str]:
        rows = f"{self.skipped:,} row{'s' * (self.skipped > 1)}"
        skipped = [f"Skipped {rows} with no target."] if self.skipped else []
        return skipped + [column.note for column in self.schema.columns if column.note]

    def baseline(self, X: Any) -> Distribution | None:
        """What a linear model of the same training rows predicts."""
        return None if self.line is None else self.line.distribution(self.schema.inputs(X))

    def each(self, answer: Callable[[Fitted], Any]) -> Any:
        """The answer for the one target, or a list of them for several."""
        answers = [answer(fit) for fit in self.fits]
        return answers if len(answers) > 1 else answers[0]

    def joined(self, answer: Callable[[Fitted], Array]) -> Array:
        """The same for arrays, which gain a last axis."""
        return np.stack(self.each(answer), -1) if len(self.fits) > 1 else answer(self.fits[0])

    def summary(self) -> dict[str, Any]:
        """The model in words and plain numbers, readable without a user's own code."""
        figures = ("kind", "reason", "rank", "kl", "kl_per_row", "log_evidence", "tolerance", "met")
        names, members = self.schema.targets, [m for fit in self.fits for m in fit.members]
        return {
            "kernel": self.each(lambda fit: repr(as_numbers(fit.lead.kernel))),
            "method": self.each(lambda fit: repr(fit.method)),
            "likelihood": self.each(lambda fit: repr(as_numbers(fit.lead.likelihood))),
            "target_transform": self.each(lambda fit: fit.transform),
            "target": names if len(names) > 1 else names[0],
            "columns": self.schema.names or self.schema.count,
            "column_types": {c.name: c.kind for c in self.schema.encoders or ()} or None,
            "notes": self.notes,
            "rows": self.fits[0].guarantee.rows,
            "log_evidence": self.each(lambda fit: fit.lead.posterior.log_evidence),
            "certificate": self.each(
                lambda fit: (
                    {name: getattr(fit.guarantee, name) for name in figures}
                    | {"sentence": str(fit.guarantee)}
                )
            ),
            "calibration_rows": 0 if self.scores is None else len(self.scores),
            "holds_training_rows": any(member.lead.posterior.holds_rows for member in members),
            "tried": self.tried,
        }


# The names of these classes and of their fields are part of the file format.
_PARTS = (
    *(State, Schema, Fit, Trend, Certificate, Model, Scaler, Sum, Product, Sums, Features, Lattice),
    *(FourierMap, MercerMap, InducingMap, FastfoodMap, LinearMap, LayeredMap),
    *(ExactPosterior, FinitePosterior, DeepGPPosterior),
    *(StructuredPosterior, FactoredKiss, IteratedKiss),
    *(NeighborsPosterior, Metric, Space),
    *(Stacked, Logged, Committee, Fence, Ranker, Baseline),
    *(Number, Boolean, Category, Date, Ignored, Pace, Gaps),
)
_KINDS = {kind.__name__: kind for kind in _PARTS} | BUILT_IN


def save(path: Path, state: State, settings: Mapping[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}
    header = {
        "summary": state.summary(),
        "settings": {name: _setting(value) for name, value in settings.items()},
        "state": tree.encode(state, tensors, "state"),
    }
    container.write(path, header, tensors)


def summary(path: Path) -> dict[str, Any]:
    header, _ = container.read(path)
    return {
        **header["summary"],
        "written_by": header["written_by"],
        "format": header["format"],
    }


def load(
    path: Path, custom: Mapping[str, Any], device: torch.device
) -> tuple[State, dict[str, Any]]:
    header, tensors = container.read(path)
    custom = {name: _supplied(name, thing) for name, thing in custom.items()}
    try:
        state = tree.Decoder(tensors, _KINDS, custom, device)(header["state"])
        settings = {name: _argument(v, custom) for name, v in header["settings"].items()}
        if not custom:  # A user's own code need not accept a row of zeros.
            state.each(lambda fit: fit.mean(np.zeros((1, state.schema.width))))
    except GaussureError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise GaussureError(
            f"{path} does not describe a model that works ({brief(error)}); fit it again."
        ) from error
    return state, settings


def _setting(value: object) -> object:
    if isinstance(value, Value):
        return {"text": repr(value)}
    if isinstance(value, Mapping):
        return {"pairs": [list(map(_setting, pair)) for pair in value.items()]}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.device):
        return str(value)
    # A random generator was used up by the fit, and its state is not worth keeping.
    return value if isinstance(value, int | float | str) else None


def _argument(setting: Any, custom: Mapping[str, Any]) -> Any:
    match setting:
        case {"text": text}:
            return parse(text, BUILT_IN | dict(custom))
        case {"pairs": pairs}:
            return dict(pairs)
    return setting


def _supplied(name: str, thing: Any) -> Any:
    """A network as an instance, a kernel as its class, or a function."""
    if isinstance(thing, Value):
        return type(thing)
    if callable(thing) and not (isinstance(thing, type) and issubclass(thing, nn.Module)):
        return thing
    raise GaussureError(
        f"custom[{name!r}] must be a network, as in {name}(), a kernel class or a function, "
        f"not {brief(thing)}."
    )
