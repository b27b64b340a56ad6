"""The part of a certificate that is worked out only when it is first asked for."""

from typing import TYPE_CHECKING, NamedTuple

from gaussure._core.data import Rows
from gaussure._core.devices import quiet_blas
from gaussure._core.values import Transient

if TYPE_CHECKING:
    from gaussure._models.gp import GP


class Pending(NamedTuple):
    rows: Rows  # that the posterior was conditioned on
    seed: int


@quiet_blas()
def settled(gp: "GP") -> "GP":
    posterior = gp.posterior._with()
    certificate = posterior.certify(*gp.pending.content)
    return gp._with(posteriors=(posterior,), certificate=certificate, pending=Transient())
