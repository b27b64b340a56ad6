"""The public names, arguments and flags are promises, and public.txt holds them.

A line may gain an optional argument, and lines may be added; nothing else may change.
`python tests/test_public.py` writes the file again.
"""

import dataclasses
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import typer

import gaussure as gs
from gaussure._cli.app import app
from gaussure._estimators.answers import Functions
from gaussure.likelihoods._distribution import Distribution
from gaussure.methods._certificate import Certificate

HELD = Path(__file__).with_name("public.txt")
MODULES = ["", ".kernels", ".likelihoods", ".methods", ".metrics", ".optimize", ".plot", ".rl"]
RETURNED = Certificate, Distribution, Functions  # Users get these, and never make one.


def names():
    for module in (importlib.import_module(f"gaussure{name}") for name in MODULES):
        for name in module.__all__:
            if callable(thing := getattr(module, name)):
                yield f"{module.__name__}.{name}", thing


def members(name, kind):
    """Its own methods and properties, less those that a public base class has too."""
    public = [base for _, base in names() if base in kind.__mro__[1:]]
    for base in (base for base in kind.__mro__ if base.__module__.startswith("gaussure")):
        for key, thing in vars(base).items():
            shown = not key.startswith("_") or key == "__call__"
            new = not any(hasattr(other, key) for other in public)
            ours = isinstance(thing, property) or inspect.isfunction(thing)
            if shown and new and ours and not key.endswith("_request"):
                yield f"{name}.{key}", inspect.getattr_static(kind, key)


def everything():
    found = dict(names())
    classes = {name: kind for name, kind in found.items() if inspect.isclass(kind)}
    for name, kind in (classes | {kind.__name__: kind for kind in RETURNED}).items():
        found |= dict(members(name, kind))
    return found


def arguments(thing):
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return ""
    given = inspect.signature(thing).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(bare))


def flags():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        for flag in command.params:
            spelled = flag.metavar if flag.param_type_name == "argument" else None
            spelled = spelled or " ".join([*flag.opts, *flag.secondary_opts])
            usual = "required" if flag.required else f"default {flag.default}"
            yield " ".join(f"gaussure {name} {spelled} ({usual})".split()), flag


def listing():
    lines = [name + arguments(thing) for name, thing in everything().items()]
    for kind in (Certificate, Distribution):
        lines += [f"{kind.__name__}.{field.name}" for field in dataclasses.fields(kind)]
    return sorted([*lines, *(line for line, _ in flags())])


def test_the_signatures_and_flags_are_those_promised():
    assert listing() == HELD.read_text("utf-8").splitlines()


def test_no_other_module_looks_public():
    modules = [f".{own.name}" for own in pkgutil.iter_modules(gs.__path__)]
    assert sorted(name for name in modules if not name.startswith("._")) == MODULES[1:]


def test_everything_is_explained():
    assert [name for name, thing in everything().items() if not thing.__doc__] == []
    assert [line for line, flag in flags() if not flag.help] == []


def test_every_call_has_an_example():
    """Its own, or a use in that of its class or, for what a subclass defines, a definition."""
    found, lacking = everything() | {kind.__name__: kind for kind in RETURNED}, []
    for name, thing in found.items():
        owner, _, key = name.rpartition(".")
        examples = found[owner].__doc__.partition(">>>")[2] if owner in found else ""
        shown = key == "__call__" or re.search(rf"[. ]{key}\(", examples)
        if not (isinstance(thing, property) or ">>>" in thing.__doc__ or (examples and shown)):
            lacking.append(name)
    assert set(lacking) <= {"gaussure.kernels.Kernel.diagonal"}  # Only the library calls it.


if __name__ == "__main__":
    HELD.write_text("\n".join(listing()) + "\n", "utf-8")
