"""Natural gradients, and the deep GP that is trained by them."""

import numpy as np
import pytest
import torch
from support import table

import gaussure as gs
from gaussure._core.data import Data, Rows
from gaussure._core.parameters import Scales, at_start
from gaussure._core.vector import ParameterVector
from gaussure.methods import Inducing, Variational
from gaussure.methods._base import Prior
from gaussure.methods._bases.layers import LayeredMap

X, y, T = table(400)
ROWS = Rows(Data(torch.tensor(X), torch.tensor(y)))
SCALES = Scales(torch.ones(2, dtype=torch.float64), 1.0, 0.05)
PRIOR = Prior(
    gs.kernels.RBF()._started(SCALES), gs.likelihoods.Gaussian()._started(SCALES).variance
)


def test_at_its_optimum_it_is_sgpr():
    parameters = ParameterVector(Variational(15)._with_own_parameters(PRIOR, ROWS, 0, False), "cpu")
    collapsed = float(Inducing(15)._objective(parameters.live, ROWS, 0)())
    gradient = parameters.gradient()

    # On all rows, one natural step reaches the optimum, with its value and gradient.
    parameters.move(parameters.position)
    assert float(Variational()._stepping(ROWS, 0)(parameters.live, ROWS)) == pytest.approx(
        collapsed
    )
    np.testing.assert_allclose(parameters.gradient(), gradient, rtol=1e-6, atol=1e-6)

    step, batches = Variational()._stepping(ROWS, 0), ROWS.minibatches(50, 0)
    shares = [float(step(parameters.live, Rows(next(batches)))) for _ in range(160)]
    assert collapsed - 10 < sum(shares[80:]) / 10 < collapsed + 1


def test_training_reaches_the_evidence_of_sgpr():
    fits = [gs.GPRegressor("RBF", m).fit(X, y) for m in (Variational(30), Inducing(30, learn=True))]
    assert fits[0].log_evidence_ == pytest.approx(fits[1].log_evidence_, abs=0.02 * len(y))
    np.testing.assert_allclose(fits[0].predict(X), fits[1].predict(X), atol=0.1)


def test_the_hidden_weights_divergence_is_that_of_torch():
    layers = LayeredMap.draw(at_start(PRIOR).kernel, ROWS.all().X, 10, 3, 2, seed=0)
    normal = torch.distributions.Normal
    each = torch.distributions.kl_divergence(
        normal(layers.mean, layers.log_std.exp()), normal(0, 1)
    )
    assert float(layers.divergence()) == pytest.approx(float(each.sum()))


def test_a_deep_gp_fits_a_step_better_than_one_layer():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (3000, 1))
    step = np.sign(x[:, 0]) + 0.02 * random.normal(size=3000)
    fits = [
        gs.GPRegressor("RBF", m).fit(x[:2000], step[:2000]) for m in ("DeepGP(40)", "Fourier(40)")
    ]
    deep, shallow = (gs.metrics.nlpd(step[2000:], gp.predict_distribution(x[2000:])) for gp in fits)
    assert deep < shallow - 0.3
