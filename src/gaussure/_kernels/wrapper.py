"""What the kernels that map rows before comparing them share."""

from typing import Self

from gaussure._errors import GaussureError, brief
from gaussure._kernels.base import Kernel
from gaussure._kernels.stationary import RBF


class Wrapper(Kernel):
    """`base` applied to an embedding of the rows."""

    base: Kernel = RBF()
    _positional = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.base, Kernel) or self.base._embeds or self.base.columns:
            name = type(self).__name__
            raise GaussureError(
                f"{name} takes a base kernel such as RBF(), and columns= goes on {name} itself, "
                f"not {brief(self.base)}."
            )

    @property
    def _embeds(self) -> bool:
        return True

    @property
    def _head(self) -> Kernel:
        return self.base

    def _with_head(self, head: Kernel) -> Self:
        return self._with(base=head)
