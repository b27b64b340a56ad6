"""What is to be fitted and how, checked and read from an estimator's arguments."""

from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from gaussure import kernels, likelihoods, methods
from gaussure._core.data import ColumnMetadata
from gaussure._core.errors import GaussureError, brief, one_of, positive_number, whole_number
from gaussure._core.parameters import Bounded, Fixed, LogNormal
from gaussure._core.text import parse
from gaussure._core.values import Value
from gaussure.likelihoods import Gaussian
from gaussure.likelihoods._base import Likelihood, Traits
from gaussure.likelihoods._warps import Warp
from gaussure.methods import Stack
from gaussure.methods._base import Method

MEANS = ("constant", "zero", "linear")
TRANSFORMS = ("auto", "none", "log", "logit")


class Training(Value):
    """Overrides for the optimiser. What is left unset follows from the size of the data.

    A kernel with a network trains by AdamW on minibatches, and so does any model once
    `batch_size` or `learning_rate` is given. Other models train by L-BFGS on all rows,
    where `epochs` limits the iterations.

    Args:
        epochs: passes over the training rows.
        batch_size: rows in each step.
        learning_rate: the peak rate of a schedule that rises, then falls to zero.

    >>> Training(epochs=20)
    Training(epochs=20)
    """

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        if self.epochs is not None:
            self._set(epochs=whole_number("epochs", self.epochs))
        if self.batch_size is not None:
            self._set(batch_size=whole_number("batch_size", self.batch_size, low=2))
        if self.learning_rate is not None:
            self._set(learning_rate=positive_number("learning_rate", self.learning_rate))


class Specification(NamedTuple):
    """A model and the settings of its fit. `fit` needs all three parts; None stands for "auto"."""

    kernel: Any
    method: Any
    likelihood: Any
    mean: str = "constant"
    tolerance: float | None = None
    optimize: bool = True
    training: Training = Training()
    seed: int = 0
    transform: str = "none"  # the scale that the rows are on, or are to be put on
    metadata: ColumnMetadata = ColumnMetadata()
    average: bool = False
    holidays: str | None = None

    # No argument of an estimator sets the rest.
    members: tuple[Any, ...] = ()  # of a `Stack`, each a specification
    streams: bool = False  # The rows are a sample, which the others will join through statistics.
    any_method: bool = False  # `method` only trains, and the tolerance chooses the final one.
    max_rows: int | None = None  # how many of the rows train the hyperparameters
    epochs: int | None = None  # of a network, if `training` has none
    hyperprior: Any = None  # from a `Prior` to its log density
    retrain: bool = True  # False keeps the kernel of the fit's `start`, which had the same rows.
    temper: bool = False  # Left-out rows set the inverse temperature of classes.
    gated: bool = False  # A stack's gate will rescale the noise.
    stop_after: Literal["training", "conditioning", "certifying"] = "certifying"
    known_errors: bool = False  # whether the user gave any, which are in the target's own units
    series: Any = None  # the `Layout` of a table that is to get the structural model
    pilots: tuple[Any, ...] = ()  # fits that have been made, which a search need not repeat
    knee: float | None = None  # of a log scale that "auto" chose
    unbiased: bool = False  # Known errors were warped by a pilot's predictions.

    @property
    def scale(self) -> dict[str, Any]:
        """The fields that a model needs in order to answer in the target's own units."""
        return {"transform": self.transform, "knee": self.knee, "unbiased": self.unbiased}

    @property
    def warp(self) -> Warp | None:
        return None if self.transform in ("none", "auto") else Warp(self.transform, self.knee)

    @property
    def traits(self) -> Traits:
        """Of the likelihood. Those of "auto" are all additive."""
        return (self.likelihood or Gaussian)._traits


class Split(NamedTuple):
    """The places of rows that a model is validated on and of those that train it, shuffled."""

    held: Tensor
    rest: Tensor


def _offered(module: ModuleType) -> dict[str, type[Value]]:
    bases = "Kernel", "Expansion", "Family"  # for users to subclass
    named = {name: getattr(module, name) for name in module.__all__ if name not in bases}
    return {name: kind for name, kind in named.items() if isinstance(kind, type)}


_HOLDERS = {"Fixed": Fixed, "Bounded": Bounded, "LogNormal": LogNormal}
_CHOICES: dict[str, tuple[type, dict[str, type[Value]]]] = {
    "kernel": (kernels.Kernel, _offered(kernels) | _HOLDERS),
    "likelihood": (Likelihood, _offered(likelihoods) | _HOLDERS),
    "method": (Method, _offered(methods) | _offered(kernels) | _offered(likelihoods) | _HOLDERS),
    "training": (Training, {"Training": Training}),
}
_EXAMPLES = {
    "kernel": "kernels.RBF",
    "likelihood": "likelihoods.Gaussian",
    "method": "methods.Exact",
    "training": "Training",
}
_HOMES = {
    name.lower(): what
    for what, module in (("kernel", kernels), ("likelihood", likelihoods), ("method", methods))
    for name in _offered(module)
}
BUILT_IN = {name: kind for _, names in _CHOICES.values() for name, kind in names.items()}


def specification(settings: dict[str, Any]) -> Specification:
    if not isinstance(settings["optimize"], bool | np.bool_):
        raise GaussureError(f"optimize must be True or False, not {brief(settings['optimize'])}.")
    if (average := settings.get("average", "auto")) not in ("auto", True, False):
        raise GaussureError(f"average must be 'auto' or False, not {brief(average)}.")
    spec = Specification(
        average=bool(average and settings["optimize"]),
        kernel=choice("kernel", settings["kernel"]),
        method=choice("method", settings["method"]),
        likelihood=choice("likelihood", settings["likelihood"]),
        mean=one_of("mean", settings["mean"], MEANS),
        tolerance=optional_number("tolerance", settings.get("tolerance")),
        optimize=bool(settings["optimize"]),
        holidays=settings.get("holidays"),
        training=choice("training", settings["training"]) or Training(),
        seed=seed(settings["random_state"]),
        transform=one_of("target_transform", settings.get("target_transform", "none"), TRANSFORMS),
    )
    return checked(spec)


def checked(spec: Specification) -> Specification:
    """Refuses settings that do not go together."""
    if spec.tolerance and isinstance(spec.method, Stack):
        raise GaussureError("A Stack has no one exact GP to certify, so it takes no tolerance.")
    if spec.likelihood is None:
        return spec
    name, traits = type(spec.likelihood).__name__, spec.likelihood._traits
    if spec.tolerance and not traits.normal:
        raise GaussureError(
            f"The certificate is derived for normal noise, so {spec.likelihood!r} cannot meet a "
            "tolerance; leave one of them out."
        )
    if (spec.mean == "linear" or spec.warp) and not traits.additive:
        raise GaussureError(
            f"{name} takes neither a log target nor a linear mean, since y is not its function "
            "plus noise; for a slope, add Linear() to the kernel."
        )
    return spec


def choice(what: str, given: object) -> Any:
    """The value that `given` is or spells; None for "auto"."""
    kind, names = _CHOICES[what]
    if given is None or (isinstance(given, str) and given.strip().lower() == "auto"):
        return None
    value = given
    name = given.partition("(")[0].strip() if isinstance(given, str) else type(given).__name__
    if (home := _HOMES.get(name.lower(), what)) != what and not isinstance(given, kind):
        raise GaussureError(f"{brief(given)} is a {home}, and not a {what}; give it as the {home}.")
    if isinstance(given, str):
        try:
            value = parse(given, names)
        except GaussureError as error:
            raise GaussureError(f"Bad {what}: {error}") from None
    if not isinstance(value, kind):
        raise GaussureError(
            f"{what} must be 'auto' or a value such as gaussure.{_EXAMPLES[what]}(), not "
            f"{brief(given)}."
        )
    if isinstance(value, Stack) and value.members:
        return Stack([_member(parts) for parts in value.members], trees=value.trees)
    return value


def _member(parts: tuple[object, ...]) -> tuple[Any, ...]:
    """A Stack's member as (kernel, method, likelihood), from its parts in any order."""
    named: dict[str, object] = dict.fromkeys(("kernel", "method", "likelihood"))
    for given in (p for p in parts if p is not None and str(p).strip().lower() != "auto"):
        value = parse(given, _CHOICES["method"][1]) if isinstance(given, str) else given
        what = next((what for what in named if isinstance(value, _CHOICES[what][0])), None)
        if what is None or named[what] is not None or isinstance(value, Stack):
            raise GaussureError(
                "Each member of a Stack is a list of at most one kernel, one method and one "
                f"likelihood, with no Stack inside; {brief(given)} does not fit."
            )
        if what == "likelihood" and not value._traits.additive:  # type: ignore[union-attr]
            raise GaussureError(
                f"All members of a Stack share {value!r}, so give it as the estimator's likelihood."
            )
        named[what] = value
    return tuple(named.values())


def optional_number(name: str, given: object) -> float | None:
    return None if given is None else positive_number(name, given)


def seed(random_state: object) -> int:
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return whole_number("random_state", random_state, low=0, high=2**32 - 1)
