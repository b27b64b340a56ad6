"""Networks: the user's own, and the honesty of the noise behind one."""

import copy

import numpy as np
import pytest
import torch
from support import QUICK, Net, table

import gaussure as gs
from gaussure.kernels import RBF, Deep

X, y, T = table(200)


def test_a_users_network_is_copied_trained_and_seeded():
    torch.manual_seed(0)
    net = Net()
    weights, state = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    first, second = (
        gs.GPRegressor(Deep(network=net), "Fourier", training=QUICK).fit(X, y) for _ in "12"
    )
    torch.testing.assert_close(net.state_dict(), weights)
    assert net.training
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(first.kernel_.network.layers[0].weight.cpu(), net.layers[0].weight)
    assert "dim=2, network=Net" in repr(first.kernel_)
    np.testing.assert_array_equal(first.predict(T), second.predict(T))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_network_that_is_not_trained_sees_the_raw_rows(frozen):
    net = Net().eval().requires_grad_(not frozen)
    gp = gs.GPRegressor(Deep(network=net), optimize=frozen).fit(X, y)
    np.testing.assert_allclose(gp.embed(T), net(torch.tensor(T).float()).detach(), atol=1e-6)


class Layer(torch.nn.Module):
    def __init__(self, apply):
        super().__init__()
        self.weight, self.apply_to = (
            torch.nn.Parameter(torch.tensor([[1.0, 2], [0, 1], [3, -1]])),
            apply,
        )

    def forward(self, x):
        return self.apply_to(x, self.weight)


def test_training_does_not_depend_on_how_a_gradient_is_laid_out():
    layers = Layer(torch.nn.functional.linear), Layer(lambda x, w: torch.einsum("ni,oi->no", x, w))
    plain, transposed = (gs.GPRegressor(Deep(network=n), training=QUICK).fit(X, y) for n in layers)
    np.testing.assert_allclose(transposed.embed(T), plain.embed(T), atol=1e-4)


def test_a_spectrally_normalised_network_trains():
    net = torch.nn.utils.spectral_norm(torch.nn.Linear(2, 2))
    assert gs.GPRegressor(Deep(network=net), training=QUICK).fit(X, y).score(X, y) > 0


def test_the_noise_comes_from_held_out_rows():
    """The network learns these rows by heart, so their residuals say little."""
    X, y, _ = table(1500, 12, noise=0.5)
    gp = gs.GPRegressor(Deep(RBF()), "Fourier", training=gs.Training(epochs=200)).fit(
        X[:500], y[:500]
    )
    assert gs.metrics.coverage(y[500:], *gp.predict_interval(X[500:])) > 0.9
    assert gp.history_[-1]["loss"] < 0.5 < 0.5 * np.log(2 * np.pi * np.e * gp.likelihood_.variance)


@pytest.mark.parametrize(("given", "expected"), [("Fixed(0.7)", 0.7), ("Bounded(3, 4)", 3)])
def test_the_refit_respects_what_the_user_holds(given, expected):
    gp = gs.GPRegressor("Deep", "Fourier", f"Gaussian({given})", training=QUICK).fit(X, y)
    assert gp.likelihood_.variance == pytest.approx(expected, rel=0.01)


def test_the_embedding_does_not_drift_from_a_basis_that_follows_it():
    X, _, _ = table(600, 1)
    gp = gs.GPRegressor("Deep(RBF(), dim=1)", "Mercer(6)").fit(X, np.sin(6 * X[:, 0]))
    z = gp.embed(X)
    assert abs(z.mean()) < 3 * z.std()


@pytest.mark.parametrize(
    ("kernel", "rows", "message"),
    [
        (Deep(network=Net(columns=5)), 200, "network fails on rows of 2 columns"),
        (Deep(network=Net(), dim=3), 200, r"shape \(2, 3\), and gave \(2, 2\)"),
        (Deep(network=Layer(lambda x, w: x.log() @ w.T)), 200, "NaN.*scaling='none'"),
        (Deep(network=Layer(lambda x, w: (x @ w.T).squeeze())), 200, r"and gave \(3,\)"),
        (Deep(), 5, "at least 10 rows"),
    ],
)
def test_a_network_that_cannot_work_is_refused(kernel, rows, message):
    with pytest.raises(gs.GaussureError, match=message):
        gs.GPRegressor(kernel).fit(X[:rows], y[:rows])


def bars(count, seed):
    """Noisy images of one bar, and its column."""
    random = np.random.default_rng(seed)
    place = random.uniform(2, 10, count)
    images = np.exp(-((np.arange(12) - place[:, None, None]) ** 2)).repeat(10, 1)
    return images + 0.1 * random.normal(size=images.shape), place


def test_images_get_convolutions(tmp_path):
    (images, place), (unseen, answer) = bars(300, 0), bars(50, 1)
    training = gs.Training(epochs=40, batch_size=64)
    gp = gs.GPRegressor("Deep(RBF(), hidden=[16])", "Fourier", training=training).fit(images, place)
    assert gp.kernel_.image == (10, 12)
    assert gp.kernel_.network.weight0.shape == (16, 1, 3, 3)
    assert gs.metrics.rmse(answer, gp.predict(unseen)) < 0.25
    gp.save(tmp_path / "model")
    np.testing.assert_allclose(
        gs.load(tmp_path / "model").predict(unseen.reshape(50, -1)), gp.predict(unseen)
    )
    with pytest.raises(gs.GaussureError, match=r"images of shape \(12, 10\)"):
        gp.predict(unseen.transpose(0, 2, 1))
    with pytest.raises(gs.GaussureError, match="81 pixels"):
        gs.GPRegressor("Deep(image=[9, 9])").fit(images, place)


def test_your_network_gets_images_in_their_shape():
    images, place = bars(60, 0)
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 1, (10, 11)), torch.nn.Flatten())
    gp = gs.GPRegressor(gs.kernels.Deep(network=network), training=QUICK).fit(
        images[:, None], place
    )
    assert gp.embed(images[:5, None]).shape == (5, 2)


def test_two_stages_train_the_network_without_the_gp():
    X, y, T = table(300)
    kernel = "Deep(RBF(), dim=1, hidden=[16], joint=False)"
    fits = [
        gs.GPRegressor(kernel, m, training=QUICK).fit(X, y) for m in ("Mercer(9)", "Inducing(9)")
    ]
    np.testing.assert_array_equal(fits[0].embed(T), fits[1].embed(T))
    assert np.corrcoef(fits[0].embed(X)[:, 0], y)[0, 1] > 0.5
