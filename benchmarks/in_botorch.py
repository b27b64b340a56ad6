"""Checks that BoTorch can optimise an acquisition function of a gaussure model.

python benchmarks/in_botorch.py
"""

import botorch
import numpy as np
import torch
from botorch.posteriors import GPyTorchPosterior
from gpytorch.distributions import MultivariateNormal

import gaussure as gs

X = np.linspace(0, 1, 8)[:, None]
emulator = gs.GPRegressor("RBF", average=False).fit(X, y := np.sin(3 * X[:, 0]))


class Wrapped(botorch.models.model.Model):
    num_outputs = 1

    def posterior(self, X, **options):
        pairs = [
            emulator.predict(x, return_cov=True, latent=True) for x in X.reshape(-1, *X.shape[-2:])
        ]
        mean, covariance = (torch.stack(part) for part in zip(*pairs, strict=True))
        shape = X.shape[:-1]
        return GPyTorchPosterior(MultivariateNormal(mean.view(shape), covariance.view(*shape, -1)))


improvement = botorch.acquisition.LogExpectedImprovement(Wrapped(), y.max())
best = botorch.optim.optimize_acqf(improvement, torch.tensor([[0.0], [1.0]]).double(), 1, 2, 32)[0]
print(f"BoTorch proposes {best.item():.3f}, and the maximum is at {np.pi / 6:.3f}.")
assert abs(best.item() - np.pi / 6) < 0.03
