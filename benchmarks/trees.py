"""LightGBM, stopped early on a tenth of the rows. It takes data frames as they are."""

import lightgbm
import numpy as np
import torch

from gaussure import metrics


def encoded(X):
    """It has its own handling of categories and gaps, and needs dates as numbers."""
    dates = {name: X[name].astype("int64") for name in X.select_dtypes(["datetime", "datetimetz"])}
    X = X.assign(**dates)
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))


def boost(X, y, **settings):
    """The model, and which rows it was stopped on."""
    held = np.random.default_rng(0).random(len(y)) < 0.1
    train, check = (lightgbm.Dataset(X[own], y[own]) for own in (~held, held))
    usual = {"learning_rate": 0.05, "num_leaves": 63, "verbose": -1, "early_stopping_round": 50}
    usual["num_threads"] = torch.get_num_threads()
    return lightgbm.train(usual | settings, train, 3000, [check]), held


def regressor(X, y):
    """A function from rows to means and stds. The held rows' residual is its one error bar."""
    model, held = boost(X, y)
    std = metrics.rmse(y[held], model.predict(X[held]))
    return lambda T: (model.predict(T), np.full(len(T), std))
