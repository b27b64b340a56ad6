"""Tensors in give tensors out, with gradients that finite differences confirm."""

import numpy as np
import pytest
import torch
from support import QUICK, Net, held, table

import gaussure as gs
from gaussure.methods import _draws

RBF = "RBF(lengthscale=1.2, variance=1.5)"
X, y, T = table(60)
T = T[:4]
STACK = f"Stack([({RBF}, Exact()), (Scaled(Matern(1.5, 2, 1)), Neighbors(count=4))])"


def untrained(kernel, method, likelihood, **settings):
    return gs.GPRegressor(kernel, method, likelihood, optimize=False, **settings)


MODELS = {
    "exact": lambda: held("Matern(0.5, 1, 1) + Linear()", "Exact", mean="linear").fit(X, y),
    "kernels": lambda: held("Periodic(3) * RationalQuadratic() + InfiniteNetwork()", "Exact").fit(
        X, y
    ),
    "fourier": lambda: held(RBF, "Fourier(rank=20)").fit(X, y),
    "fastfood": lambda: held(RBF, "Fastfood(rank=16)").fit(X, y),
    "mercer": lambda: held(RBF, "Mercer(rank=20)").fit(X, y),
    "inducing": lambda: held(RBF, "Inducing(rank=10)").fit(X, y),
    "variational": lambda: held(RBF, "Variational(rank=10)").fit(X, y),
    "basis": lambda: held("Linear()", "Basis(degree=3)").fit(X, y),
    "layers": lambda: held(RBF, "DeepGP(rank=10)").fit(X, y),
    "kiss": lambda: held(RBF, "Kiss(grid=10)").fit(X, y),
    "iterated": lambda: held("Matern(1.5, 0.2, 1, columns=0)", "Kiss(grid=1100)").fit(X[:9], y[:9]),
    "kronecker": lambda: held(RBF, "Kronecker").fit(np.round(X), y),
    "toeplitz": lambda: held("RBF(1, 1, columns=0)", "Toeplitz").fit(np.round(X * 4) / 4, y),
    "neighbors": lambda: held("Matern(1.5, 1, 1)", "Neighbors(count=4)").fit(X, y),
    "deep": lambda: gs.GPRegressor("Deep(RBF(), 2, hidden=[8])", "Fourier", training=QUICK).fit(
        X, y
    ),
    "stack": lambda: untrained("auto", STACK, "auto").fit(X, y),
    "log": lambda: held(RBF, "Exact", target_transform="log").fit(X, np.exp(np.c_[y, -y])),
    "noise": lambda: untrained(RBF, "Exact", "VaryingNoise(StudentT())").fit(X, y),
}


def answers(name, gp):
    seen = {"sample_weight": [1, 2, 3, 4], "noise_variance": 0.1}
    calls = [
        gp.predict,
        gp.embed,
        lambda X: gp.predict(X, return_std=True, **seen),
        lambda X: gp.predict_interval(X, 0.8, latent=name in ("stack", "noise")),
    ]
    if name != "neighbors":
        calls += [gp.features, gp.sample_functions(2), lambda X: gp.predict(X, False, True, **seen)]
    return calls


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("name", MODELS)
def test_gradients_match_finite_differences(name, monkeypatch):
    monkeypatch.setattr(_draws, "_finely", lambda kernel: kernel)  # Rough draws have no slope.
    monkeypatch.setattr(_draws, "_ROUGH_RANK", _draws.PRIOR_RANK)
    gp, random = MODELS[name](), np.random.default_rng(0)
    rows = np.vstack([T[:3], [[3.3, -2.9]]])  # The last is beyond any fence.
    for call in answers(name, gp):
        # Iterative solves, and features of full rank, have too few digits for a short step.
        rough = name == "iterated" or call == gp.features
        step, tolerance = (1e-4, 1e-3) if rough else (1e-6, 1e-5)
        x, move = torch.tensor(rows, requires_grad=True), random.normal(size=rows.shape)
        around = (listed(call(rows + sign * step * move)) for sign in (1, 0, -1))
        for ours, above, plain, below in zip(listed(call(x)), *around, strict=True):
            np.testing.assert_allclose(ours.detach().numpy(), plain, rtol=1e-12)
            adjoint = random.normal(size=plain.shape)
            slope = torch.autograd.grad(ours, x, torch.tensor(adjoint), retain_graph=True)[0]
            expected = (adjoint * (above - below)).sum() / (2 * step)
            found = (slope.numpy() * move).sum()
            assert found == pytest.approx(expected, rel=tolerance, abs=tolerance / 10)

        own = torch.tensor(np.round(X[:4]) if name == "kronecker" else X[:4], requires_grad=True)
        sum(part.sum() for part in listed(call(own))).backward()
        assert own.grad.isfinite().all()


def test_an_interpolated_row_has_a_finite_gradient():
    gp, x = held("Matern(0.5, 1, 1)", "Exact", "Fixed(0)").fit(X, y), torch.tensor(X)
    gp.predict(x.requires_grad_(), return_std=True)[1].sum().backward()
    assert x.grad.isfinite().all()


def test_results_are_like_x_and_leave_the_network_alone():
    gp = held(gs.kernels.Deep(gs.kernels.RBF(), network=Net()), "Exact").fit(X, y)
    many = np.tile(T, (150, 1))
    x = torch.tensor(many, dtype=torch.float32, requires_grad=True)
    mean, std = gp.predict(x, return_std=True, sample_weight=np.tile([1, 2, 3, 4], 150))
    (mean + std).sum().backward()
    assert mean.dtype == std.dtype == x.grad.dtype == torch.float32
    torch.testing.assert_close(x.grad[-4:], x.grad[:4], rtol=1e-3, atol=1e-4)
    assert all(p.grad is None for p in gp._state.fits[0].lead.kernel.network.parameters())
    assert gp.predict(torch.ones(1, 2, dtype=torch.long)).dtype == torch.float64
    assert not gp.predict(x.detach()).requires_grad


def test_a_factor_that_was_cached_in_inference_mode_still_serves(tmp_path):
    held(RBF, "Exact").fit(X, y).save(tmp_path / "model")
    gp, x = gs.load(tmp_path / "model"), torch.tensor(T, requires_grad=True)
    with torch.inference_mode():
        gp.predict(x, return_std=True)
    gp.predict(x, return_std=True)[1].sum().backward()
    assert x.grad.abs().min() > 0


def test_the_gradient_lands_on_the_columns_that_are_numbers():
    wide = np.c_[np.arange(60) % 3, X[:, 0], np.arange(60.0), X[:, 1]]
    gp = held(RBF, "Exact", column_types={0: "category", 2: "ignore"}).fit(wide, y)
    x = torch.tensor(wide[:3], requires_grad=True)
    gp.predict(x).sum().backward()
    for j in 1, 3:
        move = 1e-6 * (np.arange(4) == j)
        expected = (gp.predict(wide[:3] + move) - gp.predict(wide[:3] - move)) / 2e-6
        np.testing.assert_allclose(x.grad[:, j], expected, atol=1e-7)
    assert not x.grad[:, [0, 2]].any()


def test_a_calibrated_interval_has_a_gradient_under_heavy_tails():
    gp = untrained(RBF, "Exact", "StudentT()").fit(X[:30], y[:30])
    x = torch.tensor(T, requires_grad=True)
    with pytest.raises(gs.GaussureError, match="heavy tails"):
        gp.predict_interval(x)[0].sum().backward()
    assert torch.autograd.gradcheck(gp.calibrate(X[30:], y[30:]).predict_interval, x)


def test_a_gradient_that_would_be_wrong_is_refused():
    gp, x = held(RBF, "Exact").fit(X, y), torch.tensor(T, requires_grad=True)
    (slope,) = torch.autograd.grad(gp.predict(x).sum(), x, create_graph=True)
    with pytest.raises(gs.GaussureError, match="first derivatives only"):
        (slope + x).sum().backward()
    with pytest.raises(gs.GaussureError, match="missing value"):
        gp.predict(x * torch.tensor([1, torch.nan])).sum().backward()
    linear = held("Linear()", gs.methods.Basis(features=np.sin)).fit(X, y)
    with pytest.raises(gs.GaussureError, match="NumPy function"):
        linear.predict(x).sum().backward()
