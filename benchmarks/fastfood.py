"""8,192 features of 4,096 inputs, for 1,000 rows: Fastfood beside dense Fourier features."""

import torch
from common import header, median_time, our_model, parser, row

from gaussure._core.data import Data, Rows
from gaussure._core.parameters import at_start
from gaussure._core.values import items_of
from gaussure.methods import Fastfood, Fourier

args = parser(__doc__, data=False).parse_args()
X = torch.randn(1000, 4096, dtype=torch.float64, device=args.device)
model = at_start(our_model(X, [64.0] * 4096, 1.0, 0.1))

header("method", "seconds", "parameter MB", "largest error in K")
for method in Fastfood(), Fourier():
    basis = method._basis(model, Rows(Data(X, X[:, 0])), 8192, seed=0)
    seconds, features = median_time(lambda basis=basis: basis.raw(model.kernel, X))
    size = sum(part.nbytes for _, part in items_of(basis) if isinstance(part, torch.Tensor))
    error = (features @ features.mT - model.kernel.gram(X, X)).abs().max()
    row(type(method).__name__, f"{seconds:.2f}", f"{size / 1e6:.2f}", f"{error:.3f}")
