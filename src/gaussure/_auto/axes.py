"""The directions in which a fitted function varies, as the axes of a next kernel."""

import numpy as np
import torch

from gaussure._core.parameters import at_start
from gaussure._inference.start import Fit
from gaussure.kernels import Kernel, Scaled

_ROWS = 500


def rotated(fit: Fit, base: Kernel) -> Kernel | None:
    """`base` along the eigenvectors of the mean's average gradient outer product.

    That matrix is the metric of a recursive feature machine (Radhakrishnan et al., 2024).
    """
    x = fit.rows.sample(_ROWS, fit.spec.seed).all().X.clone().requires_grad_()
    posterior = fit.model.posterior if fit.model else None
    posterior = posterior or fit.method._condition(at_start(fit.prior), fit.latent, fit.spec.seed)
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(posterior.mean(fit.kernel._embed(x)).sum(), x)
    slopes = (gradient * fit.rows.all().X.std(0)).numpy(force=True)
    if not (np.isfinite(slopes).all() and slopes.any()):
        return None
    axes = np.linalg.eigh(slopes.T @ slopes)[1].T[::-1]
    signs = np.sign(np.take_along_axis(axes, np.abs(axes).argmax(1)[:, None], 1))
    return Scaled(base, "standard", (axes * signs).round(3))
