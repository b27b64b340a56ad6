"""A kernel of your own: its hyperparameters, and one function of tensors."""

from gaussure.kernels import Kernel, hyper


class Cauchy(Kernel):
    """Smooth, with correlations that fade slowly: variance / (1 + r²)."""

    lengthscale: float | None = hyper("length")
    variance: float | None = hyper("variance")

    def gram(self, a, b):
        squared = ((a[:, None] - b) / self.lengthscale).square().sum(2)
        return self.variance / (1 + squared)
