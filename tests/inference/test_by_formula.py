"""Gradients that are written by hand, against autograd or differences; and Newton's steps."""

import numpy as np
import pytest
import torch
from scipy import optimize

from gaussure._core.data import Data, Marginals, generator
from gaussure._inference import backprop, kfold, newton
from gaussure._inference.gate_losses import HeavyTails
from gaussure._models.networks import Gate, each_fold
from gaussure.kernels._network import Perceptron


@pytest.mark.parametrize("threads", [1, 4])
def test_the_default_network(threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    network = Perceptron.random((5,), [128, 77, 3], seed=0)
    x, adjoint = (30 * torch.randn(300, n, generator=generator(n)) for n in (5, 3))
    gain, *others = (p.detach().numpy().T for p in network.parameters())
    gain *= np.arange(5)
    layers, z = backprop.Backprop(gain, others[::2], others[1::2]), network(x)
    np.testing.assert_allclose(layers.forward(x.numpy()), z.detach(), atol=2e-4)
    wanted = torch.autograd.grad(z, [*network.parameters()], adjoint)
    for ours, theirs in zip(layers.backward(adjoint.numpy()), wanted, strict=True):
        np.testing.assert_allclose(ours.T, theirs, atol=1e-4 * float(theirs.abs().max()))


def test_the_networks_of_the_folds():
    random = generator(0)
    shapes = [w.shape for w in kfold._random_weights(4, 6, 2, random)]
    weights = [torch.randn(shape, generator=random, requires_grad=True) for shape in shapes]
    x, adjoint = torch.randn(9, 4, generator=random), torch.randn(5, 9, 2, generator=random)
    networks, z = kfold._Networks([w.detach().numpy() for w in weights]), each_fold(weights, x)
    np.testing.assert_allclose(networks.forward(x.numpy()), z.detach(), atol=1e-4)
    wanted = torch.cat([g.ravel() for g in torch.autograd.grad(z, weights, adjoint)])
    np.testing.assert_allclose(networks.backward(adjoint.numpy()), wanted, atol=1e-3)


def test_the_gates_loss_and_its_gradient():
    draws = torch.rand(9, 50, generator=generator(0), dtype=torch.float64)
    data = Data(draws.T, 6 * draws[0] - 3, 0.5 + draws[1], 0.1 * draws[2])
    members = [Marginals(*draws[3:6]), Marginals(*draws[6:])]
    gate = Gate(None, draws[0, :4], 1.0)
    loss, which = HeavyTails(gate, data, members, (0.01, 2.0)), np.arange(50)
    outputs = np.random.default_rng(0).normal(size=(3, 50, 4))
    steps = 1e-6 * np.eye(4)
    wanted = [(loss(outputs + h, which)[0] - loss(outputs - h, which)[0]) / 2e-6 for h in steps]
    np.testing.assert_allclose(loss(outputs, which)[1], np.stack(wanted, -1), atol=1e-6)

    f = gate.blend(members, torch.tensor(outputs[0]) + gate.offset)
    variance = f.variance + data.total_noise(f.noise)
    t = torch.distributions.StudentT(f.df, f.mean, (variance * (1 - 2 / f.df)).sqrt())
    wide = torch.distributions.Normal(f.mean, (variance + 2).sqrt())
    density = 0.99 * t.log_prob(data.y).exp() + 0.01 * wide.log_prob(data.y).exp()
    np.testing.assert_allclose(loss.log_density(outputs[0]), density.log(), atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_newton_reaches_scipys_peak_within_bounds(seed):
    random, values = np.random.default_rng(seed), []
    A, y, low, high = (
        random.normal(size=(30, 4)),
        random.poisson(3, 30),
        -np.ones(4),
        np.ones(4) / 9,
    )

    def poisson(position):
        rate = np.exp(A @ position)
        values.append(y @ A @ position - rate.sum())
        return newton.Quadratic(values[-1], (y - rate) @ A, A.T * rate @ A)

    climbs = [newton.Climb(start, low, high, 1e-8) for start in (np.zeros(4), low)]
    for _ in newton.ascend(lambda positions, _: [*map(poisson, positions)], climbs):
        pass
    ours, bounds = [climb.best.value for climb in climbs], [*zip(low, high, strict=True)]
    theirs = optimize.minimize(lambda p: -poisson(p)[0], np.zeros(4), bounds=bounds).fun
    assert ours == pytest.approx([-theirs, -theirs], abs=1e-4)


def test_newtons_method_corrects_a_curvature_that_is_too_great_along_a_ridge():
    true, stated = np.diag([0.02, 3.0]), np.diag([1.0, 3.0])
    peak = np.array([8.0, 1.0])

    def ridge(position):
        slope = true @ (peak - position)
        return newton.Quadratic(-slope @ (peak - position) / 2, slope, stated)

    climb = newton.Climb(np.zeros(2), np.full(2, -20.0), np.full(2, 20.0), 1e-6)
    passes = sum(1 for _ in newton.ascend(lambda positions, _: [*map(ridge, positions)], [climb]))
    np.testing.assert_allclose(climb.position, peak, atol=0.05)
    assert passes < 100  # The stated curvature alone gains a fiftieth of the way in each.


def test_a_climb_ends_when_a_bound_turns_its_step_downhill():
    climb = newton.Climb(np.zeros(2), np.full(2, -9.0), np.array([1e-9, 9.0]), 1e-8)
    level = newton.Quadratic(0.0, np.array([1.0, 0.5]), np.array([[100.0, 99], [99, 100]]))
    for _ in range(50):
        climb.consider(level)
    assert climb.is_over
