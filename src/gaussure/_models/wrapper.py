"""What is common to the latent functions that add to another one, or change it."""

from collections.abc import Callable
from typing import Self

from torch import Tensor

from gaussure._core.data import Marginals, Rows
from gaussure._models.gp import GP
from gaussure._models.latent import Latent
from gaussure._models.workspace import Workspace
from gaussure.kernels import Kernel
from gaussure.likelihoods._base import Likelihood
from gaussure.likelihoods._observations.base import Observation
from gaussure.methods._base import Method
from gaussure.methods._certificate import Certificate


class Wrapper(Latent):
    """A function that is made from `base`, which answers for all that a subclass leaves alone.

    Each subclass gives its own posterior: the marginals, the covariance, the draws and the terms.
    """

    base: Latent

    @property
    def likelihood(self) -> Likelihood:
        return self.base.likelihood

    @property
    def method(self) -> Method:
        return self.base.method

    @property
    def certificate(self) -> Certificate:
        return self.base.certificate

    def _qualify_certificate(self, reason: str) -> Certificate:
        """Returns that of `base` as a bound on predictions alone, with this as one more reason."""
        certificate = self.base.certificate
        if certificate.kind == "predictions":
            reason = f"{certificate.reason}, and {reason}"
        return certificate._of_predictions(reason)

    @property
    def is_sum(self) -> bool:
        return self.base.is_sum

    @property
    def term_kernels(self) -> dict[str, Kernel]:
        return self.base.term_kernels

    def left_out(self, rows: Rows) -> Marginals:
        return self.base.left_out(rows)

    # What it is made of.

    @property
    def members(self) -> tuple[GP, ...]:
        return self.base.members

    def lead_inputs(self, x: Tensor) -> Tensor:
        return self.base.lead_inputs(x)

    def observe_members(self, observation: Observation) -> list[tuple[Latent, Observation]]:
        members = self.base.observe_members(observation)
        return [(self._with(base=member).with_observation(own), own) for member, own in members]

    def map_members(self, change: Callable[[GP], GP]) -> Self:
        return self._with(base=self.base.map_members(change))

    def with_lead(self, lead: GP) -> Self:
        return self._with(base=self.base.with_lead(lead))

    @property
    def guide(self) -> Latent:
        return self.base.guide

    @property
    def workspace(self) -> Workspace:
        return self.base.workspace
