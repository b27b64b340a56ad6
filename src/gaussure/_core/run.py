"""The time budget, the log and the progress bar of one fit."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from gaussure._core.checkpoints import Checkpoint, Entry
from gaussure._core.errors import GaussureError, brief
from gaussure._core.processes import ProcessGroup

T = TypeVar("T")
Report = Callable[[str, float], None]
_LOG_SECONDS = 20


class Run:
    def __init__(self, limit: float | None = None, report: Report | None = None) -> None:
        self.limit = math.inf if limit is None else limit
        self.history: list[dict[str, float | str]] = []
        self.tried: list[dict[str, Any]] = []
        self.effort = 1.0  # scales default numbers of steps
        self.processes = ProcessGroup()
        self.checkpoint: Checkpoint | None = None
        self._report = report
        self._origin = self._began = time.perf_counter()
        self.training_share = 0.8  # The rest is kept for the posterior and certificate.

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._began

    @property
    def left(self) -> float:
        return self.limit - self.elapsed

    @property
    def left_to_train(self) -> float:
        return self.training_share * self.limit - self.elapsed

    def part(self, share: float, spared: float = 0.0) -> "Run":
        """A budget for a side task: this share of the time left, less some `spared` seconds."""
        side = Run(share * max(self.left - spared, 0), self._report)
        side.history, side._origin = self.history, self._origin
        side.tried, side.effort = self.tried, self.effort
        side.processes, side.checkpoint = self.processes, self.checkpoint
        return side

    def shared(self, tasks: Sequence[T]) -> Iterator[tuple[T, "Run"]]:
        """Each task, with an even share of the time that is left when its turn comes."""
        for i, task in enumerate(tasks):
            yield task, self if i == len(tasks) - 1 else self.part(1 / (len(tasks) - i))

    def entry(self, *start: Any) -> Entry:
        """What a step with this same start has kept in the checkpoint, and is to add to."""
        return self.checkpoint.entry(*start) if self.checkpoint else {}

    def mark(self) -> None:
        """Says that the entries are whole."""
        if self.checkpoint:
            self.checkpoint.mark()

    def show(self, stage: str, fraction: float) -> None:
        if self._report:
            self._report(stage, fraction)

    def log(self, stage: str, step: int, loss: float) -> None:
        seconds = time.perf_counter() - self._origin
        self.history.append({"stage": stage, "step": step, "loss": loss, "seconds": seconds})


def _logged() -> Report:
    """Now and then a line for the logger "gaussure", so a short task says nothing."""
    began = last = time.monotonic()

    def report(stage: str, fraction: float) -> None:
        nonlocal last
        if time.monotonic() - last > _LOG_SECONDS:
            last, done = time.monotonic(), f", {fraction:.0%} done" * bool(fraction)
            logging.getLogger("gaussure").info("%s%s, after %.0f s.", stage, done, last - began)

    return report


@contextlib.contextmanager
def reporter(verbose: object) -> Iterator[Report | None]:
    """A bar on a terminal or in a notebook. Elsewhere, True prints a line a stage."""
    if verbose not in ("auto", True, False):
        raise GaussureError(f"verbose must be 'auto', True or False, not {brief(verbose)}.")
    console = Console(stderr=True)
    visible = console.is_terminal or console.is_jupyter
    if not verbose or (verbose == "auto" and not visible):
        yield _logged() if verbose else None
        return
    columns = TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn(), "left"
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
