"""Time and memory of the engine's value and gradient, as generated rows grow tenfold."""

import json

import torch
from common import header, in_new_process, median_time, our_model, parser, peak_megabytes, row

from gaussure._core.data import Data, Rows
from gaussure._core.vector import ParameterVector
from gaussure.methods import Fourier, Inducing, Mercer

METHODS = {"fourier": Fourier(rank=128), "mercer": Mercer(rank=128), "inducing": Inducing(rank=128)}


def measure(method, count):
    """Seconds for a pass, and the peak memory beyond what the rows had taken."""
    random = torch.Generator().manual_seed(0)
    X = torch.randn(count, 4, generator=random, dtype=torch.float64).to(args.device)
    rows = Rows(Data(X, X[:, 0].sin()))
    before = peak_megabytes()
    parameters = ParameterVector(our_model(X, [1.0] * 4, 1.0, 0.1), rows.device)
    objective = method._objective(parameters.live, rows, seed=0)
    return median_time(objective, repeats=3)[0], peak_megabytes() - before


options = parser(__doc__, data=False)
options.add_argument("--one", nargs=2, metavar=("METHOD", "ROWS"), help="time one, as JSON")
args = options.parse_args()
if args.one:
    print(json.dumps(measure(METHODS[args.one[0]], int(args.one[1]))))
else:
    header("method", "200,000 rows", "2,000,000 rows", "ratio of times")
    for name, method in METHODS.items():
        sizes = [in_new_process("--one", name, count) for count in (200_000, 2_000_000)]
        cells = [f"{seconds:.2f} s, {extra:.0f} MB" for seconds, extra in sizes]
        row(method, *cells, f"{sizes[1][0] / sizes[0][0]:.1f}")
