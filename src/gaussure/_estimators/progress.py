"""A progress bar with the time left, on standard error."""

import contextlib
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from gaussure._errors import GaussureError, brief
from gaussure._training.watch import Report


@contextlib.contextmanager
def reporter(verbose: object) -> Iterator[Report | None]:
    """A bar on a terminal or in a notebook. Elsewhere, True prints a line a stage."""
    if verbose not in ("auto", True, False):
        raise GaussureError(f"verbose must be 'auto', True or False, not {brief(verbose)}.")
    console = Console(stderr=True)
    visible = console.is_terminal or console.is_jupyter
    if not verbose or (verbose == "auto" and not visible):
        yield None
        return
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TimeRemainingColumn(),
        "left",
    )
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    stages: dict[str, TaskID] = {}

    def report(stage: str, fraction: float) -> None:
        if stage not in stages:
            for task in stages.values():
                bar.update(task, visible=False)
            stages[stage] = bar.add_task(stage, total=None)
            if visible:
                bar.start()
            else:
                console.print(stage)
        bar.update(stages[stage], completed=fraction, total=1 if fraction else None)

    try:
        yield report
    finally:
        if visible and stages:
            bar.stop()
