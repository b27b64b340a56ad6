"""The fitted latent functions of classes or counts: one embedding, and a posterior for each."""

import torch
from torch import Tensor

from gaussure._core.data import Array, as_tensor, chunk_rows
from gaussure._core.values import Value
from gaussure._fitted.fence import Extrapolation
from gaussure.kernels import Kernel
from gaussure.likelihoods._links import Linked
from gaussure.methods._base import Certificate, Method, Posterior


class Latents(Value, tag="Latents"):
    kernel: Kernel
    likelihood: Linked
    level: Tensor  # (outputs,), the prior means
    posteriors: tuple[Posterior, ...]
    evidence: float
    rows: int
    sharpness: float = 1.0  # a factor on the means, from rows that they did not see
    fence: Extrapolation | None = None

    @property
    def method(self) -> Method:
        return self.posteriors[0].method

    @property
    def certificate(self) -> Certificate:
        reason = (
            f"the bound is derived for normal noise, and the posterior under "
            f"{type(self.likelihood).__name__} is approximate"
        )
        return Certificate("none", reason, self.rows, self.posteriors[0].width)

    def embed(self, x: Tensor) -> Tensor:
        return self.method._expand(self.kernel._embed(x))

    def moments(self, x: Tensor) -> Tensor:
        """(n, outputs, 2): means and variances. Beyond the fence they go back to the prior's."""
        z = self.embed(x)
        mean, variance = torch.stack([p.clues(z) for p in self.posteriors], 1).unbind(2)
        if self.fence is not None:
            outside, head = self.fence.outside(x)[:, None], self.posteriors[0].model.kernel
            mean, variance = mean * (1 - outside), variance.lerp(head.diagonal(z)[:, None], outside)
        return torch.stack([self.level + self.sharpness * mean, variance], 2)

    @torch.inference_mode(False)
    @torch.no_grad()
    def by_chunk(self, X: Array, embedded: bool = False) -> Tensor:
        """The `moments` of any number of rows, or their embeddings."""
        size = chunk_rows(max(self.posteriors[0].width, X.shape[1], 128), self.level.device)
        chunks = (as_tensor(X[i : i + size], self.level.device) for i in range(0, len(X), size))
        return torch.cat([*map(self.embed if embedded else self.moments, chunks)])
