"""The clock, the log and the progress report of one fit."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from gaussure._journal import Journal
from gaussure._team import Team

T = TypeVar("T")
Report = Callable[[str, float], None]


class Watch:
    def __init__(self, limit: float | None = None, report: Report | None = None) -> None:
        self.limit = math.inf if limit is None else limit
        self.history: list[dict[str, float | str]] = []
        self.tried: list[dict[str, Any]] = []
        self.effort = 1.0  # scales default numbers of steps
        self.team, self.journal = Team(), Journal()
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

    def part(self, share: float) -> "Watch":
        """A watch for a side task, which may use this share of the time left."""
        side = Watch(share * max(self.left, 0), self._report)
        side.history, side._origin = self.history, self._origin
        side.tried, side.effort = self.tried, self.effort
        side.team, side.journal = self.team, self.journal
        return side

    def shared(self, tasks: Sequence[T]) -> Iterator[tuple[T, "Watch"]]:
        """Each task, with an even share of the time that is left when its turn comes."""
        for i, task in enumerate(tasks):
            yield task, self if i == len(tasks) - 1 else self.part(1 / (len(tasks) - i))

    def show(self, stage: str, fraction: float) -> None:
        if self._report:
            self._report(stage, fraction)

    def log(self, stage: str, step: int, loss: float) -> None:
        seconds = time.perf_counter() - self._origin
        self.history.append({"stage": stage, "step": step, "loss": loss, "seconds": seconds})
