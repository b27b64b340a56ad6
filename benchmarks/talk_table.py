"""The main table of Dellaportas, Daskalakis and Panos, beside their figures.

talk_published.csv holds those figures, which are from their own splits and machine. Each cell
is a mean and a standard deviation over the folds. The ten folds of all models take hours.
"""

import csv
from pathlib import Path

import joblib
import numpy as np
from common import DEEP_FOURIER, DEEP_MERCER, fit_and_score, header, parser, row
from download import TALK

MODELS = {
    "SVIGP": {"kernel": "RBF", "method": "Variational(rank=250)"},
    "SVIGP+": {"kernel": "RBF", "method": "Variational(rank=500)"},
    "SGPR": {"kernel": "RBF", "method": "Inducing(rank=250, learn=True)"},
    "SGPR+": {"kernel": "RBF", "method": "Inducing(rank=500, learn=True)"},
    "DKL": {"kernel": "Deep(RBF(), dim=1)", "method": "Kiss(grid=5000)"},
    "DKL+": {"kernel": "Deep(RBF(), dim=1)", "method": "Kiss(grid=10000)"},
    "RFEDGP": {"kernel": "RBF", "method": "DeepGP"},
    "DMGP": DEEP_MERCER,
    "DFGP": DEEP_FOURIER,
    "DNN+S": {"kernel": "Deep(RBF(), dim=4, joint=False)", "method": "Variational(rank=250)"},
    "DNN+M": {"kernel": "Deep(RBF(), dim=1, joint=False)", "method": "Mercer(rank=15)"},
    "DNN+F": {"kernel": "Deep(RBF(), dim=4, joint=False)", "method": "Fourier(rank=40)"},
}
for name in "SGPR", "SGPR+":
    MODELS[name]["training"] = "Training(epochs=120)"

options = parser(__doc__)
options.add_argument("--sets", nargs="+", default=TALK, choices=TALK)
options.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
options.add_argument("--folds", type=int, default=10)
options.add_argument("--keep", help="a folder of finished folds, so that a stopped run can go on")
args = options.parse_args()
one_fold = joblib.Memory(args.keep, verbose=0).cache(fit_and_score)
with Path(__file__).with_name("talk_published.csv").open() as file:
    PUBLISHED = {(r.pop("model"), r.pop("set")): r for r in csv.DictReader(file)}

header("set", "model", "RMSE", "the talk's", "NLPD", "the talk's", "seconds", "the talk's")
for name in args.sets:
    if not (args.data / "uci" / f"{name}.parquet").exists():
        row(name, "not run", *[""] * 6)
        continue
    for model in args.models:
        settings = MODELS[model] | {"device": args.device}
        folds = [one_fold(args.data, name, fold, settings) for fold in range(args.folds)]
        rmse, nlpd, _, seconds = np.transpose(folds)
        talk, cells = PUBLISHED[model, name], []
        for ours, key in (rmse, "rmse"), (nlpd, "nlpd"):
            cells.append(f"{ours.mean():.3f} ± {ours.std():.3f}")
            cells.append(f"{talk[key]} ± {talk[key + '_spread']}")
        row(name, model, *cells, f"{seconds.mean():.0f}", talk["seconds"])
