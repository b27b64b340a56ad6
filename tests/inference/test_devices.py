"""What training asks of a GPU, checked on the CPU by taking the paths that a GPU would."""

import contextlib

import numpy as np
import pytest
import torch
from scipy.linalg import lapack
from support import table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import gaussure as gs
from gaussure._core import linalg
from gaussure._inference import adamw
from gaussure._inference.adamw import Stepper
from gaussure.kernels import _network as network

# Operators that read a number back, find a shape from the data, or copy Python's numbers over.
WAITS = {
    *("_local_scalar_dense", "is_nonzero", "equal", "_linalg_check_errors", "cholesky_inverse"),
    *("nonzero", "masked_select", "_unique2", "unique_dim", "bincount", "_embedding_bag_backward"),
    *("lift_fresh", "_linalg_eigh", "_linalg_svd"),
}
PRODUCTS = {"mm", "addmm", "addmm_", "bmm", "mv", "dot"}


class Functions(TorchFunctionMode):
    """Every tensor says that it is not on the CPU."""

    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function == torch.Tensor.is_cpu.__get__:
            return False
        if function.__name__ in ("cpu", "numpy", "tolist"):
            self.seen.add(function.__name__)
        return function(*args, **kwargs or {})


class Operators(TorchDispatchMode):
    def __init__(self, seen, products):
        super().__init__()
        self.seen, self.products = seen, products

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, result = operator.overloadpacket.__name__, operator(*args, **kwargs or {})
        masks = name.startswith("index") and isinstance(args[1], list | tuple)
        if name in WAITS or (masks and any(i is not None and i.dtype == bool for i in args[1])):
            self.seen.add(name)
        if name in PRODUCTS:
            self.products.append((result.dtype, result.shape))
        return result


class Watched(Exception):
    """Ends a fit, with what its third step waited for and the products that it took."""


def third_step(estimator, y, monkeypatch, as_gpu=True):
    step, count, waits, products = Stepper.__call__, 0, set(), []

    def watched(self, batch, rate):
        nonlocal count
        count += 1
        with Functions(waits) if as_gpu else contextlib.nullcontext():
            if count < 3:
                step(self, batch, rate)
                waits.clear()
                return batch.y.new_zeros(())
            with Operators(waits, products):
                raise Watched(step(self, batch, rate))

    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "__call__", watched)
        patch.setattr(network, "reduces_precision", lambda device: as_gpu)
        if as_gpu:
            patch.setattr(adamw, "_dense_layers", lambda kernel: None)
        training = gs.Training(epochs=100, batch_size=48, learning_rate=1e-4)
        with pytest.raises(Watched) as ended:
            estimator.set_params(training=training, device="cpu").fit(X, y)
    return waits, products, float(ended.value.args[0])


X, y, _ = table(100, 3)
DEEP = "Deep({}, dim=2, hidden=[7, 9, 7])"


@pytest.mark.parametrize(
    ("kernel", "method", "likelihood"),
    [
        *[
            (DEEP.format("RBF()"), method, likelihood)
            for method in ("Exact", "Fourier(12)", "Mercer(12)", "Inducing(12)", "Kiss(12)")
            for likelihood in ("Gaussian", "StudentT")
        ],
        (DEEP.format("Matern(0.5)"), "Fastfood(12)", "Gaussian"),
        (DEEP.format("Matern()"), "Inducing(12, kind='fitc')", "Gaussian"),
        (DEEP.format("Linear()"), "Basis", "Gaussian"),
        (DEEP.format("RationalQuadratic()"), "Variational(12)", "StudentT"),
        (DEEP.format("SpectralMixture(2)") + " * Periodic(columns=0)", "Fourier(12)", "Gaussian"),
        (DEEP.format("InfiniteNetwork()") + " + Sphere(columns=[0, 1])", "Exact", "Gaussian"),
        ("Matern()", "Variational(12)", "Gaussian"),
        ("RBF()", "DeepGP(12)", "Gaussian"),
    ],
)
def test_a_step_never_waits_for_a_gpu(kernel, method, likelihood, monkeypatch):
    gp = gs.GPRegressor(kernel, method, likelihood)
    waits, _, value = third_step(gp, y, monkeypatch)
    assert not waits
    on_cpu = third_step(gp, y, monkeypatch, as_gpu=False)
    assert value == pytest.approx(on_cpu[2], rel=2**-8)  # the rounding of bfloat16
    assert on_cpu[0]  # The watch can see a wait: a CPU looks at each factorisation.


def test_a_step_for_classes_never_waits_for_a_gpu(monkeypatch):
    gp = gs.GPClassifier(DEEP.format("RBF()"), "Fourier(12)")
    assert not third_step(gp, np.digitize(y, [-0.5, 0.5]), monkeypatch)[0]


def test_inner_layers_are_in_bfloat16_and_sums_in_float64(monkeypatch):
    gp = gs.GPRegressor(DEEP.format("RBF()"), "Fourier(12)")
    products = third_step(gp, y, monkeypatch)[1]
    assert {kind for kind, shape in products if 9 in shape} == {torch.bfloat16}
    assert {kind for kind, shape in products if 12 in shape} == {torch.float64}


def test_a_gpu_finds_the_jitter_and_the_pivots_of_a_cpu():
    rows = torch.tensor(X[:20])
    singular, gram = rows @ rows.mT, (-torch.cdist(rows, rows)).exp() * rows[:, :1] * rows[:, 0]
    expected, jitter = linalg.jittered_cholesky(singular)
    with Functions(set()):
        factor, failed = linalg.cholesky(singular), linalg.cholesky(-gram)
    assert jitter > 0
    torch.testing.assert_close(factor, expected)
    assert failed.isnan().all()
    pivots = lapack.dpstrf(gram.numpy())[1] - 1
    np.testing.assert_array_equal(linalg.pivots_unwatched(gram, 10), pivots[:10])
