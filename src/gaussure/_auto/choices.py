"""What "auto" means for the kernel and the method."""

from gaussure._kernels.base import Kernel
from gaussure._kernels.deep import Deep
from gaussure._kernels.dot import Linear
from gaussure._kernels.stationary import RBF, Matern, Stationary
from gaussure._methods.base import Method
from gaussure._methods.exact import Exact
from gaussure._methods.families import Fastfood, Fourier, Inducing, Mercer
from gaussure._methods.linear import Basis

# Up to here an exact fit takes about as long as a deep one, and is more accurate.
SMALL = 3000


def choose_kernel(method: Method | None, rows: int, optimize: bool) -> Kernel:
    if isinstance(method, Basis):
        return Linear()
    # An untrained network is of no use, and some methods are chosen in place of one.
    if (
        rows > SMALL
        and optimize
        and not isinstance(method, Exact | Inducing | Fastfood)
        and not getattr(method, "learn", False)
    ):
        return Deep(RBF(), dim=1 if isinstance(method, Mercer) else 4)
    return RBF() if isinstance(method, Mercer | Fourier) else Matern(nu=2.5)


def choose_method(kernel: Kernel, rows: int, learns: bool, tolerance: float | None) -> Method:
    """The method to train with. Under a tolerance the final one is chosen afterwards."""
    if rows <= SMALL:
        return Exact()
    # Fourier features converge slowly: they need a network that adapts to them.
    waves = learns and tolerance is None and isinstance(kernel._head, Stationary)
    return Fourier() if waves else Inducing()
