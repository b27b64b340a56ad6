"""From a command's files and flags to what an estimator takes."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from gaussure._cli.flags import Format, Settings
from gaussure._errors import GaussureError
from gaussure._estimators.base import Estimator
from gaussure._tables import files
from gaussure._tables.files import Sheet
from gaussure._tables.origin import Reading
from gaussure._tables.source import Source
from gaussure._team import Team

E = TypeVar("E", bound=Estimator[Any])


def refuse(flags: dict[str, Any], what: str) -> None:
    """Refuses the first of these flags that was given."""
    for name, given in flags.items():
        if given:
            raise GaussureError(
                f"--{name.replace('_', '-')} does not apply to {what}; leave it out."
            )


def configured(gp: E, settings: Settings, what: str) -> E:
    """The estimator with these settings. One that it lacks must be at its default."""
    given, defaults = settings._asdict(), Settings._field_defaults
    refuse({k: given.pop(k) != v for k, v in defaults.items() if not hasattr(gp, k)}, what)
    return gp.set_params(**given)


def load(paths: Sequence[Path], form: Format, known: Sequence[str] = ()) -> Sheet:
    return files.load(files.expanded(paths), Reading(*form), known)


def source(
    paths: Sequence[Path], form: Format, known: Sequence[str], team: Team = Team()
) -> Source:
    return Source(files.expanded(paths), Reading(*form), known, team)


def check_output(output: Path, inputs: Sequence[Path]) -> None:
    """Refuses, before the work, an output that cannot be written or would lose an input."""
    if os.path.isdir(output):
        raise GaussureError(f"The output {output} is a folder; name a file.")
    if not os.path.isdir(output.parent):
        raise GaussureError(f"The output's folder {output.parent} does not exist; create it.")
    if not os.access(output if os.path.exists(output) else output.parent, os.W_OK):
        raise GaussureError(f"You have no permission to write {output}.")
    sources: list[Any] = ["/dev/stdin" if str(path) == "-" else path for path in inputs]
    sources += [found for path in inputs for found in glob.glob(str(path), recursive=True)]
    if output.is_file() and any(os.path.exists(p) and output.samefile(p) for p in sources):
        raise GaussureError(f"The output {output} is also an input; choose another name.")
