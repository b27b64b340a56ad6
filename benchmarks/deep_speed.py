"""The whole Deep Fourier fit beside GPyTorch's SVGP (500 points, 100 epochs), on fold 0."""

import torch
from common import DEEP_FOURIER, header, parser, row, score, timed, uci
from peers import fit_svgp

from gaussure import GPRegressor

options = parser(__doc__)
options.add_argument("--set", default="elevators")
args = options.parse_args()
data = uci(args.data, args.set, 0)

header(args.set, "seconds", "times ours", "RMSE", "NLPD", "coverage")
ours, gp = timed(lambda: GPRegressor(**DEEP_FOURIER, device=args.device).fit(data.X, data.y))
scores = score(data.y_test, *gp.predict(data.X_test, return_std=True))
row("gaussure Deep Fourier", f"{ours:.1f}", 1, *(f"{s:.3f}" for s in scores))

data = data.standardised()
for dtype in (torch.float32, torch.float64):
    seconds, predict = timed(lambda dtype=dtype: fit_svgp(data.X, data.y, args.device, dtype))
    scores = score(data.y_test, *predict(data.X_test))
    name = f"GPyTorch SVGP, {str(dtype).removeprefix('torch.')}"
    row(name, f"{seconds:.1f}", f"{seconds / ours:.1f}", *(f"{s:.3f}" for s in scores))
