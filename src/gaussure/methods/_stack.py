"""The specification of a combination of whole models."""

import dataclasses
from typing import Any

from gaussure._core.errors import GaussureError, brief
from gaussure.methods._base import Method

MAX_MEMBERS = 16


class Stack(Method, tag="Stack"):
    """Several GPs, combined on rows that they did not see.

    Each member is a list of a kernel, a method and a likelihood, as values or text, of which
    any may be left out. Unset, they are a Deep Fourier GP and a nearest-neighbour GP, with an
    exact GP up to 6,000 rows. A small network then weighs their means at each row, and sets
    the scale and the tails of a Student's t around the result. With `trees=True` it also weighs
    the mean of boosted trees, which follow steps that smooth kernels miss.

    The first member leads. The estimator's own kernel and likelihood, if given, are its; so are
    `kernel_`, `likelihood_`, `log_evidence_` and `features`, and the correlation between rows.

    >>> Stack([["RBF", "Exact"], ["Matern(0.5)", "Neighbors"]])
    Stack(members=[['RBF', 'Exact'], ['Matern(0.5)', 'Neighbors']])
    """

    members: Any = None
    trees: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.trees, bool):
            raise GaussureError(f"Stack's trees must be True or False, not {brief(self.trees)}.")
        if self.members is None:
            return
        if not isinstance(self.members, list | tuple) or not 0 < len(self.members) <= MAX_MEMBERS:
            raise GaussureError(
                f"Stack takes a list of 1 to {MAX_MEMBERS} members, each like ['RBF', 'Exact'], "
                f"not {brief(self.members)}."
            )
        parts = (tuple(m) if isinstance(m, list | tuple) else (m,) for m in self.members)
        self._set(members=tuple(parts))
