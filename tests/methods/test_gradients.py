"""Adjoints by formula against finite differences."""

import numpy as np
import pytest
import torch
from support import table

from gaussure._core.data import ColumnMetadata, Data, Rows
from gaussure._core.parameters import Scales
from gaussure._core.vector import ParameterVector
from gaussure.kernels import (
    RBF,
    Constant,
    InfiniteNetwork,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    RationalQuadratic,
    SpectralMixture,
)
from gaussure.kernels._base import Binding
from gaussure.likelihoods import Gaussian
from gaussure.methods import Basis, Exact, Fastfood, Fourier, Inducing, Mercer
from gaussure.methods import _weight_space as weight_space
from gaussure.methods._base import Prior

KERNELS = [RBF(), RBF(ard=False), Matern(0.5), Matern(1.5), Matern(2.5)]
CASES = [(k, m) for k in KERNELS for m in (Exact(), Fourier(20), Inducing(12))]
MORE = [
    RationalQuadratic(),
    Periodic(),
    SpectralMixture(2),
    Constant() + RBF() * Periodic(columns=0),
]
CASES += [(k, m) for k in MORE for m in (Exact(), Fourier(20), Inducing(12))]
CASES += [
    (k, Exact())
    for k in (Linear(), Polynomial(3), InfiniteNetwork(depth=2), InfiniteNetwork("erf"))
]
CASES += [(Matern(1.5), m) for m in (Fastfood(20), Inducing(12, "fitc"), Inducing(12, "sor"))]
CASES += [(Linear(), Basis()), (RBF(), Mercer(12)), (RBF(ard=False), Mercer(40))]


def problem(kernel, rows, columns, uneven):
    X, y, _ = table(rows, columns)
    random = np.random.default_rng(1)
    extra = (random.uniform(0.5, 2, rows), random.uniform(0, 0.1, rows)) if uneven else ()
    batch = Data(*map(torch.tensor, (X, y, *extra)))
    scales = Scales(torch.linspace(0.8, 1.6, columns, dtype=torch.float64), 1.3, 0.2)
    kernel = kernel._bound(Binding(batch.X, ColumnMetadata(), 0, False))
    prior = Prior(kernel._started(scales), Gaussian()._started(scales).variance)
    return ParameterVector(prior, batch.X.device), batch


@torch.no_grad()
def derivative(function, direction, step=1e-6):
    """A fourth-order difference, since Matérn spectra have very high frequencies."""
    near, far = (function(k * step * direction) - function(-k * step * direction) for k in (1, 2))
    return float(8 * near - far) / (12 * step)


def check_hyperparameters(parameters, objective):
    objective()
    gradient = parameters.gradient().numpy()

    def at(position):
        parameters.move(position)
        return objective()

    differences = [derivative(at, axis) for axis in torch.eye(len(parameters), dtype=torch.float64)]
    np.testing.assert_allclose(gradient, differences, rtol=2e-6, atol=2e-5)


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("columns", [1, 4])
@pytest.mark.parametrize(("kernel", "method"), CASES, ids=repr)
def test_hyperparameters(kernel, method, columns, uneven):
    parameters, batch = problem(kernel, 40, columns, uneven)
    check_hyperparameters(parameters, method._objective(parameters.live, Rows(batch), 0))


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize(
    "method", [Exact(), Fourier(300), Mercer(300), Inducing(300), Inducing(300, "fitc")], ids=repr
)
def test_across_chunks_and_tiles(method, uneven):
    parameters, batch = problem(RBF(), 1300, 4, uneven)
    check_hyperparameters(parameters, method._objective(parameters.live, Rows(batch), 0))


@pytest.mark.parametrize(
    "method",
    [
        Fourier(6, learn=True),
        Fastfood(6, learn=True),
        Inducing(4, learn=True),
        Inducing(4, "fitc", learn=True),
    ],
    ids=repr,
)
def test_a_basis_that_learns(method):
    kernel_alone, batch = problem(RBF(), 40, 2, uneven=True)
    prior = method._with_own_parameters(kernel_alone.reached(), Rows(batch), 0, False)
    parameters = ParameterVector(prior, batch.X.device)
    assert len(parameters) >= len(kernel_alone) + 6
    check_hyperparameters(parameters, method._objective(parameters.live, Rows(batch), 0))


@pytest.mark.parametrize("uneven", [False, True])
def test_folded_whitening_changes_nothing(monkeypatch, uneven):
    results = []
    for fold in (False, True):
        monkeypatch.setattr(weight_space, "_can_fold", lambda *_, fold=fold: fold)
        parameters, batch = problem(Matern(1.5), 200, 3, uneven)
        value = Inducing(25)._objective(parameters.live, Rows(batch), 0)()
        results.append([value, *parameters.gradient()])
    np.testing.assert_allclose(*results, rtol=1e-9)


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize(("kernel", "method"), CASES, ids=repr)
def test_latent_rows(kernel, method, columns):
    """What a network receives, including through a basis that follows its outputs."""
    parameters, batch = problem(kernel, 30, columns, uneven=True)

    def objective(X):
        return method._objective(parameters.live, Rows(batch._replace(X=X)), 0)()

    latent = batch.X.clone().requires_grad_()
    objective(latent)
    direction = torch.tensor(np.random.default_rng(2).normal(size=latent.shape))
    expected = derivative(lambda shift: objective(latent + shift), direction)
    assert float((latent.grad * direction).sum()) == pytest.approx(expected, rel=1e-5, abs=1e-5)
