"""What a fitted model remembers only in the process that fitted it."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Transient:
    """Holds something as long as the training rows, which a pickle leaves out."""

    content: Any = None

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
