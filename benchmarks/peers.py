"""GPyTorch's models, set up as its documentation teaches."""

import collections
import itertools
import math
import time

import gpytorch
import numpy as np
import torch
from gpytorch import kernels, variational


def _rbf(columns):
    return kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=columns))


class Regression(gpytorch.models.ExactGP):
    """The exact GP; with `points`, SGPR."""

    def __init__(self, X, y, points=None):
        super().__init__(X, y, gpytorch.likelihoods.GaussianLikelihood())
        self.base = _rbf(X.shape[1])
        self.kernel = self.base
        if points is not None:
            self.kernel = kernels.InducingPointKernel(self.base, points, self.likelihood)
            self.kernel.inducing_points.requires_grad_(False)
        self.to(X)

    def forward(self, X):
        return gpytorch.distributions.MultivariateNormal(X.new_zeros(len(X)), self.kernel(X))

    def value_and_gradient(self):
        """The objective by Cholesky, as precise as ours, with its gradient left in .grad."""
        self.zero_grad()
        (X,), y = self.train_inputs, self.train_targets
        with gpytorch.settings.fast_computations(False, False, False):
            return self._backward(X, y)

    def _backward(self, X, y):
        value = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)(self(X), y)
        (value * len(y)).backward()
        return value.item() * len(y)

    def start(self, lengthscale, variance, noise):
        like = self.train_targets
        self.base.base_kernel.lengthscale = like.new_tensor(lengthscale)
        self.base.outputscale = like.new_tensor(variance)
        self.likelihood.noise = like.new_tensor(noise)
        return self


class Sparse(Regression):
    def value_and_gradient(self):
        """SGPR needs the default settings, under which it uses the Woodbury identity."""
        self.zero_grad()
        return self._backward(self.train_inputs[0], self.train_targets)


class Variational(gpytorch.models.ApproximateGP):
    def __init__(self, points):
        posterior = variational.CholeskyVariationalDistribution(len(points))
        super().__init__(variational.VariationalStrategy(self, points, posterior))
        self.mean, self.kernel = gpytorch.means.ConstantMean(), _rbf(points.shape[1])

    def forward(self, X):
        return gpytorch.distributions.MultivariateNormal(self.mean(X), self.kernel(X))


class Deep(Variational):
    """SVGP on the outputs of a network, with its points among them."""

    def __init__(self, network, rows):
        latent = network(rows).detach()
        super().__init__((latent - latent.mean(0)) / latent.std(0))
        self.network = network

    def __call__(self, X, **settings):
        return super().__call__(self.network(X), **settings)


def set_mode(model, training):
    """A change of mode drops GPyTorch's caches, so a mode that holds is left alone."""
    if model.training != training:
        model.train(training)


def predictor(model, likelihood, like, chunk=2048):
    """A function X → (mean, std) of new observations, by chunks of the size that is fastest."""

    @torch.no_grad()
    def predict(X):
        set_mode(model, training=False)
        normals = (likelihood(model(part)) for part in torch.tensor(X).to(like).split(chunk))
        means, stds = zip(*((normal.mean, normal.stddev) for normal in normals), strict=True)
        return torch.cat(means).cpu().numpy(), torch.cat(stds).cpu().numpy()

    return predict


def svgp_steps(
    X, y, device, dtype, points=500, epochs=100, batch=1024, seconds=None, network=None, rate=0.03
):
    """SVGP with learned points, by Adam. Yields the function that predicts after every step.

    It takes `epochs` passes with the tutorial's start and rate of 0.01. Given `seconds`, it trains
    for that long instead, and wastes less of it: length scales start at √columns, to suit
    standardised inputs, and the rate falls from `rate` to zero along a cosine. A `network` in
    front makes it deep kernel learning.
    """
    torch.manual_seed(0)
    X, y = (torch.tensor(a, dtype=dtype, device=device) for a in (X, y))
    chosen = X[torch.randperm(len(X))[:points]]
    model = (Variational(chosen) if network is None else Deep(network().to(X), chosen)).to(X)
    if seconds is not None and network is None:
        model.kernel.base_kernel.lengthscale = X.shape[1] ** 0.5
    likelihood = gpytorch.likelihoods.GaussianLikelihood().to(X)
    bound = gpytorch.mlls.VariationalELBO(likelihood, model, num_data=len(y))
    optimiser = torch.optim.Adam(bound.parameters(), lr=0.01)
    predict, trained = predictor(model, likelihood, X), 0.0
    for _ in range(epochs) if seconds is None else itertools.count():
        for rows in torch.randperm(len(X)).split(batch):
            began = time.perf_counter()
            if seconds is not None:
                optimiser.param_groups[0]["lr"] = (
                    rate * math.cos(math.pi / 2 * trained / seconds) ** 2
                )
            set_mode(model, training=True)
            optimiser.zero_grad()
            (-bound(model(X[rows]), y[rows])).backward()
            optimiser.step()
            trained += time.perf_counter() - began
            yield predict
            if seconds is not None and trained >= seconds:
                return


def fit_svgp(*data, **settings):
    """`svgp_steps` to its end. Returns a function X → (mean, std)."""
    return collections.deque(svgp_steps(*data, **settings), maxlen=1).pop()


def fit_kiss(X, y, grid, device, dtype, steps=30):
    """KISS-GP by Adam at 0.1, from a length scale of two grid steps. Returns X → mean.

    From GPyTorch's default length scale, Adam does not find a signal this fine.
    """
    torch.manual_seed(0)
    low, step = X.min(), np.ptp(X) / grid
    X, y = (torch.tensor(a, dtype=dtype, device=device) for a in ((X - low) / step, y))
    model = Regression(X, y).start([2.0], 1.0, 0.1)
    model.kernel = kernels.GridInterpolationKernel(model.base, grid, 1, [(0, grid)]).to(X)
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimiser.zero_grad()
        (-evidence(model(X), y)).backward()
        optimiser.step()
    model.eval()

    def predict(X_new):
        with torch.no_grad(), gpytorch.settings.skip_posterior_variances():
            return model(torch.tensor((X_new - low) / step).to(X)).mean.cpu().numpy()

    return predict


class Classes(gpytorch.models.ApproximateGP):
    """A latent GP for each class, with a shared kernel and shared, learned inducing points."""

    def __init__(self, points, classes):
        shape = torch.Size([classes])
        posterior = variational.CholeskyVariationalDistribution(len(points), batch_shape=shape)
        each = variational.VariationalStrategy(self, points, posterior)
        super().__init__(variational.IndependentMultitaskVariationalStrategy(each, classes))
        self.mean, self.kernel = gpytorch.means.ZeroMean(), _rbf(points.shape[1])
        self.kernel.base_kernel.lengthscale, self.kernel.outputscale = points.shape[1] ** 0.5, 10.0

    forward = Variational.forward


def fit_classifier(X, y, device, points=300, epochs=40, batch=512):
    """The variational softmax classifier in float32, by Adam. Returns X → probabilities."""
    torch.manual_seed(0)
    X, y = torch.tensor(X, dtype=torch.float32, device=device), torch.tensor(y, device=device)
    classes = int(y.max()) + 1
    model = Classes(X[torch.randperm(len(X))[:points]], classes).to(X)
    likelihood = gpytorch.likelihoods.SoftmaxLikelihood(num_classes=classes, mixing_weights=False)
    bound = gpytorch.mlls.VariationalELBO(likelihood, model, num_data=len(y))
    optimiser = torch.optim.Adam(bound.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in range(epochs):
        for rows in torch.randperm(len(X)).split(batch):
            optimiser.zero_grad()
            (-bound(model(X[rows]), y[rows])).backward()
            optimiser.step()
        schedule.step()
    bound.eval()

    @torch.no_grad()
    def predict(X_new):
        with gpytorch.settings.num_likelihood_samples(100):
            parts = torch.tensor(X_new).to(X).split(batch)
            return (
                torch.cat([likelihood(model(part)).probs.mean(0) for part in parts]).cpu().numpy()
            )

    return predict
