"""What "auto" means for the kernel and the method."""

from gaussure.kernels import RBF, Deep, Kernel, Linear, Matern
from gaussure.kernels._combination import Product
from gaussure.kernels._stationary import Stationary
from gaussure.methods import Basis, DeepGP, Exact, Fourier, Inducing, Kiss, Kronecker, Mercer
from gaussure.methods._base import Method

# Up to here an exact fit takes about as long as a deep one, and is more accurate.
SMALL = 3000


def choose_kernel(method: Method | None, rows: int, columns: int, optimize: bool) -> Kernel:
    if isinstance(method, Basis):
        return Linear()
    if isinstance(method, Kronecker) and columns > 1:
        return Product.of(*(Matern(nu=2.5, columns=j) for j in range(columns)))
    if isinstance(method, Kiss):
        return Deep(RBF()) if optimize and columns > 3 else RBF()
    # An untrained network is of no use, and most methods are chosen in place of one.
    adapts = method is None or (
        type(method) in (Fourier, Mercer) and not getattr(method, "learn", 0)
    )
    if rows > SMALL and optimize and adapts:
        return Deep(RBF(), dim=1 if isinstance(method, Mercer) else 4)
    return RBF() if isinstance(method, Mercer | Fourier | DeepGP) else Matern(nu=2.5)


def choose_method(kernel: Kernel, rows: int, learns: bool, tolerance: float | None) -> Method:
    """The method to train with. Under a tolerance the final one is chosen afterwards."""
    if rows <= SMALL:
        return Exact()
    # Fourier features converge slowly: they need a network that adapts to them.
    waves = learns and tolerance is None and isinstance(kernel._head, Stationary)
    return Fourier() if waves else Inducing()
