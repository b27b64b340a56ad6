"""Checks an estimator's arguments, in text or as values, and makes a specification of them."""

from types import ModuleType
from typing import Any

import numpy as np

from gaussure import kernels, likelihoods, methods
from gaussure._core.errors import GaussureError, brief, one_of, positive_number, whole_number
from gaussure._core.parameters import Bounded, Fixed
from gaussure._core.text import parse
from gaussure._core.values import Value
from gaussure._inference.specification import MEANS, TRANSFORMS, Specification, Training
from gaussure.likelihoods._base import Likelihood
from gaussure.methods import Stack
from gaussure.methods._base import Method


def _offered(module: ModuleType) -> dict[str, type[Value]]:
    bases = "Kernel", "Expansion", "Family"  # for users to subclass
    named = {name: getattr(module, name) for name in module.__all__ if name not in bases}
    return {name: kind for name, kind in named.items() if isinstance(kind, type)}


_HOLDERS = {"Fixed": Fixed, "Bounded": Bounded}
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
    spec = Specification(
        kernel=choice("kernel", settings["kernel"]),
        method=choice("method", settings["method"]),
        likelihood=choice("likelihood", settings["likelihood"]),
        mean=one_of("mean", settings["mean"], MEANS),
        tolerance=optional_number("tolerance", settings.get("tolerance")),
        optimize=bool(settings["optimize"]),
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
    if (spec.mean == "linear" or spec.transform == "log") and not traits.additive:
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
        return Stack([_member(parts) for parts in value.members])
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
