"""A basis of your own: where it lies, and its features."""

import math

import torch

from gaussure import GaussureError
from gaussure.kernels import RBF
from gaussure.methods import Expansion


class Sines(Expansion):
    """The slowest standing waves in a box around the rows (Solin and Särkkä, 2020)."""

    def place(self, kernel, X, random):
        columns = X.shape[1]
        if not isinstance(kernel, RBF) or columns > 3:
            raise GaussureError("Sines expands RBF in up to three columns; use Inducing.")
        width = (2 * (X.amax(0) - X.amin(0))).clamp_min(1e-6)
        steps = torch.arange(1, 2 * self.rank ** (1 / columns) + 1).to(X)
        orders = torch.cartesian_prod(*[steps] * columns).view(-1, columns)
        slowest = orders[orders.norm(dim=1).argsort(stable=True)[: self.rank]]
        return X.amin(0) - width / 4, width, math.pi * slowest / width

    def features(self, kernel, X, placed):
        corner, width, frequencies = placed
        waves = ((X - corner)[:, None] * frequencies).sin().prod(2)
        # Each wave's height is the root of the kernel's spectral density at its frequency.
        volume = (math.sqrt(8 * math.pi) * kernel.lengthscale / width).prod()
        decay = (frequencies * kernel.lengthscale).square().sum(1)
        return waves * (kernel.variance * volume).sqrt() * (-decay / 4).exp()
