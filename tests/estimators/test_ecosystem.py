"""scikit-learn's tools and joblib, on a raw table."""

import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import held, table

NUMBERS, y, _ = table(90)
X = pd.DataFrame({"a": NUMBERS[:, 0], "b": NUMBERS[:, 1], "zip": [10, 20, 30] * 30})


def test_a_search_over_a_pipeline_scores_each_setting_as_separate_fits_do():
    gp = held("RBF", "Exact", column_types={"zip": "category"})
    pipeline, kernels = make_pipeline(FunctionTransformer(), gp), ["Linear", "Matern"]
    search = GridSearchCV(pipeline, {"gpregressor__kernel": kernels}, cv=3).fit(X, y)
    for kernel, score in zip(kernels, search.cv_results_["mean_test_score"], strict=True):
        own = clone(gp).set_params(kernel=kernel)
        folds = [own.fit(X.loc[a], y[a]).score(X.loc[b], y[b]) for a, b in KFold(3).split(X)]
        np.testing.assert_allclose(score, np.mean(folds))


def test_joblib_restores_a_model_even_from_read_only_memory(tmp_path):
    gp = held("RBF", "Exact", column_types={"zip": "category"}).fit(X, y)
    joblib.dump(gp, tmp_path / "gp")
    twin = joblib.load(tmp_path / "gp", mmap_mode="r")
    np.testing.assert_array_equal(twin.predict(X, return_std=True), gp.predict(X, return_std=True))


def test_importing_does_not_load_torch():
    code = "import sys, gaussure; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
