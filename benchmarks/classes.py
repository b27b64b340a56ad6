"""`GPClassifier()` beside LightGBM on letter and adult, and on yeast's fourteen labels.

Sets are calibrated on half of the test rows and judged on the other half, 50 times over. ECE is the
expected calibration error of the likeliest class, in 15 bins.
"""

import numpy as np
import pandas as pd
from common import header, parser, row, timed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from trees import boost, encoded

from gaussure import GPClassifier
from gaussure._estimators import conformal


def letter(folder):
    X = pd.read_parquet(folder / "letter.parquet")
    y = np.unique(X.pop("lettr"), return_inverse=True)[1]
    return X, y, np.arange(len(y)) >= 16_000


def adult(folder):
    X = pd.read_parquet(folder / "adult.parquet")
    test = (X.pop("split") == "test").to_numpy()
    return X, np.unique(X.pop("income"), return_inverse=True)[1], test


def judged(chances, y):
    sure, right = chances.max(1), chances.argmax(1) == y
    gaps = np.bincount((15 * sure).astype(int).clip(max=14), right - sure)
    return (
        f"{right.mean():.2%}",
        f"{log_loss(y, chances):.4f}",
        f"{np.abs(gaps).sum() / len(y):.4f}",
    )


def sets(chances, y, level):
    results = []
    for seed in range(50):
        first, second = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
        scores = conformal.class_scores(chances[first], y[first])
        inside = conformal.class_sets(chances[second], scores, level)
        assert inside.any(1).all()
        results.append((inside[np.arange(len(second)), y[second]].mean(), inside.sum(1).mean()))
    return "{:.2%} with {:.2f}".format(*np.mean(results, 0))


def one_label(name, X, y, test):
    seconds, gp = timed(lambda: GPClassifier(device=args.device).fit(X[~test], y[~test]))
    chances = gp.predict_proba(X[test])
    covered = (sets(chances, y[test], level) for level in (0.9, 0.99))
    row(name, "gaussure", f"{seconds:.1f}", *judged(chances, y[test]), *covered)
    X, task = encoded(X), {"objective": "multiclass", "num_class": y.max() + 1}
    seconds, (trees, _) = timed(lambda: boost(X[~test], y[~test], **task))
    row(name, "LightGBM", f"{seconds:.1f}", *judged(trees.predict(X[test]), y[test]), "", "")


def race(X, y, test):
    """Both with their stated budgets: GPyTorch's 300 points and 40 epochs, and our short run."""
    from peers import fit_classifier

    X = ((X - X[~test].mean()) / X[~test].std()).to_numpy(float)
    quick = GPClassifier("Deep(RBF(), dim=12)", "Fourier(48)", training="Training(epochs=15)")
    for name, work in {
        "gaussure, 15 epochs": lambda: (
            quick.set_params(device=args.device).fit(X[~test], y[~test]).predict_proba
        ),
        "GPyTorch": lambda: fit_classifier(X[~test], y[~test], args.device),
    }.items():
        seconds, predict = timed(work)
        row("letter", name, f"{seconds:.1f}", *judged(predict(X[test]), y[test]), "", "")


def yeast(folder):
    table = pd.read_parquet(folder / "yeast_multilabel.parquet")
    X, Y = table.filter(like="Att").to_numpy(), table.filter(like="Class").to_numpy(int)
    test = np.random.default_rng(0).permutation(len(Y)) < len(Y) // 5
    A, B, T = X[~test], Y[~test], X[test]

    def line(y):
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
        grid = {"logisticregression__C": np.logspace(-3, 0, 7)}
        return GridSearchCV(model, grid, scoring="neg_log_loss").fit(A, y).predict_proba(T)[:, 1]

    header("model", "seconds", "log loss a label", "Hamming loss")
    for name, work in {
        "gaussure": lambda: GPClassifier(device=args.device).fit(A, B).predict_proba(T),
        "logistic regression": lambda: np.column_stack([*map(line, B.T)]),
        "LightGBM": lambda: np.column_stack(
            [boost(A, y, objective="binary")[0].predict(T) for y in B.T]
        ),
    }.items():
        seconds, chances = timed(work)
        losses = log_loss(Y[test].ravel(), chances.ravel()), np.mean((chances > 0.5) != Y[test])
        row(name, f"{seconds:.1f}", *(f"{loss:.4f}" for loss in losses))


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=["letter", "adult", "race", "yeast"])
    args = arguments.parse_args()
    header("set", "model", "seconds", "accuracy", "log loss", "ECE", "90% sets", "99% sets")
    for read in letter, adult:
        if read.__name__ in args.sets:
            one_label(read.__name__, *read(args.data))
    if "race" in args.sets:
        race(*letter(args.data))
    if "yeast" in args.sets:
        yeast(args.data)
