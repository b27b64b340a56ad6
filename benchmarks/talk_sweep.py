"""The talk's sweep over latent dimension d and rank, on fold 0. Cells are NLPD (seconds).

For Fourier, n is the number of frequencies. The talk's Mercer keeps n terms a side, nᵈ in all;
ours keeps the largest min(nᵈ, n d) of the products, since the others are negligible.
"""

from common import fit_and_score, header, parser, row

options = parser(__doc__)
options.add_argument("--sets", nargs="+", default=["elevators", "protein"])
args = options.parse_args()
SIZES = (2, 8, 32)

header("set", "method", "d", *(f"n = {n}" for n in SIZES))
for name in args.sets:
    for method in "Mercer", "Fourier":
        for d in 1, 2, 3:
            cells = []
            for n in SIZES:
                rank = 2 * n if method == "Fourier" else min(n**d, n * d)
                settings = {"kernel": f"Deep(RBF(), dim={d})", "method": f"{method}(rank={rank})"}
                settings["device"] = args.device
                _, nlpd, _, seconds = fit_and_score(args.data, name, 0, settings)
                cells.append(f"{nlpd:.3f} ({seconds:.0f})")
            row(name, method, d, *cells)
