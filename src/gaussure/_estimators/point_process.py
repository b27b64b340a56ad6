"""`GPPointProcess`."""

from typing import Self

import numpy as np
import pyarrow as pa
import torch

from gaussure._core.data import Array
from gaussure._core.devices import resolve
from gaussure._core.errors import positive_number, whole_number
from gaussure._estimators import summary
from gaussure._estimators.base import Estimator
from gaussure._estimators.points.cox import Cox
from gaussure._estimators.points.fitting import Pattern, fit_cox_process
from gaussure._estimators.points.window import Window
from gaussure._estimators.sketch import RowKeys, Sketch
from gaussure._estimators.state import State
from gaussure._estimators.summary import Summary
from gaussure._inference import settings
from gaussure._inference.settings import Request
from gaussure._tables.encode.arrays import UserData
from gaussure.kernels import Kernel
from gaussure.methods._base import Method

_IMPLIED = {"likelihood": "auto", "mean": "constant", "training": None}
_CELL_RANGE = (16, 2**20)


class GPPointProcess(Estimator):
    """A log-Gaussian Cox process: the intensity of events in time, in space or in both.

    The log of the intensity is a level, plus a slope on each covariate, plus a GP over the
    coordinates. Intensities are points per unit of the coordinates' product, such as per square
    metre. A date counts in days. Columns that are named longitude and latitude are places on the
    Earth, and their intensity is per square kilometre.

    Args:
        kernel: the GP's, as a value from `gaussure.kernels` or its text. "auto" is a `Matern`
            with a length scale for each axis, and the roughness that suits the points.
        method: `Exact`, which "auto" is, or a finite basis from `gaussure.methods`; or its text.
        cells: how many cells the points are counted in, which limits the detail. Cells are
            smaller where points are dense. Unset, 256 to 2,048 by the number of points, or up
            to 8,192 under a finite basis.
        optimize: False keeps the hyperparameters as given.
        average: as in `GPRegressor`.
        time_limit: seconds for the fit. The final conditioning always runs.
        device: a torch device that has float64, or "auto" for CUDA where there is one.
        random_state: the seed. The same seed and data give the same model.
        verbose: "auto" shows a progress bar on a terminal or in a notebook.

    >>> times = 10 * np.linspace(0, 1, 100) ** 2
    >>> gp = GPPointProcess().fit(times, window=(0, 10))
    >>> early, late = gp.predict([1, 9])
    >>> bool(early > 2 * late), round(gp.expected_count())
    (True, 100)
    """

    _kind = "GPPointProcess"

    def __init__(
        self,
        kernel: Kernel | str = "auto",
        method: Method | str = "auto",
        *,
        cells: int | None = None,
        optimize: bool = True,
        average: bool | str = "auto",
        time_limit: float | None = None,
        device: str | torch.device = "auto",
        random_state: int | None = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.kernel = kernel
        self.method = method
        self.cells = cells
        self.optimize = optimize
        self.average = average
        self.time_limit = time_limit
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, points: UserData, window: UserData = None, covariates: UserData = None) -> Self:
        """Fits the intensity. An error or an interrupt leaves the previous fit in place.

        Args:
            points: an array or a table (n, d) of one to three coordinates, which are numbers or
                dates; or (n,) for one. Unnamed ones are called t; x, y; or x, y, t.
            window: where points were looked for, in the order of their columns. A box is
                `[(x0, x1), (y0, y1)]`, or `("2020-01-01", "2021-01-01")` on one axis. A polygon
                is its corners (k, 2) in order. `[corners, (start, end)]` is a polygon during a
                time. Unset, it is the box around the points.
            covariates: what is known all over the window. A function from places (n, d), with
                dates as days since 1970, to values (n,); a dict of those; a dict of rasters
                indexed [y, x] with their coordinates, as in `{"x": x, "y": y, "height": h}`; a
                table of coordinates and values; or a list of such. Rasters and tables may leave
                out an axis, and are saved with the model. A function is saved by its name.

        >>> trees, plot = [(1, 1), (2, 1.5), (1.5, 3), (8, 2)], [(0, 10), (0, 4)]
        >>> gp = GPPointProcess(cells=16, optimize=False)
        >>> list(gp.fit(trees, plot, covariates={"east": lambda xy: xy[:, 0]}).effects_)
        ['east']
        """
        request = self._specification()
        device = resolve(self.device)
        cells = None if self.cells is None else whole_number("cells", self.cells, *_CELL_RANGE)
        pattern = Pattern.read(points, window, covariates)
        with self._training() as run:
            cox = fit_cox_process(request, pattern, cells, device, run)
        self._state = State(
            fits=(cox.model,),
            schema=cox.schema,
            history=tuple(run.history),
            tried=tuple(run.tried),
            sketch=Sketch.of(_keys_of(pattern.points)),
            domain=cox.domain,
        )
        return self

    def _describe_training_points(self, points: UserData) -> str | None:
        """Returns a warning for whoever would judge the model on points that it has seen."""
        X = self._cox.axes.read(points)
        repeat = self._fitted_state.sketch.find_repeat(_keys_of(X)) if len(X) else None
        return None if repeat is None else repeat.warning

    def predict(self, X: UserData, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The posterior mean (n,) of the intensity at places X, which are given as points are.

        With `return_std`, its standard deviation too. Places may lie outside the window.

        >>> gp = GPPointProcess(cells=16, optimize=False).fit([1, 2, 2.5, 3, 8], window=(0, 10))
        >>> early, late = gp.predict([2, 9])  # points a unit of time
        >>> bool(early > late)
        True
        """
        summaries = self._predictions(X)
        return (summaries["mean"], summaries["std"]) if return_std else summaries["mean"]

    def predict_interval(self, X: UserData, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends, each (n,), of a credible interval for the intensity.

        >>> gp = GPPointProcess(cells=16, optimize=False).fit([1, 2, 2.5, 3, 8], window=(0, 10))
        >>> lower, upper = gp.predict_interval([2], level=0.9)
        >>> lower < gp.predict([2]), upper > gp.predict([2])
        (array([ True]), array([ True]))
        """
        summaries = self._predictions(X, level)
        return summaries["lower"], summaries["upper"]

    def expected_count(
        self, region: UserData = None, return_std: bool = False
    ) -> float | tuple[float, float]:
        """The integral of the intensity over a region, written as a window; unset, the window.

        With `return_std`, also its posterior standard deviation. The count of a new pattern
        has the variance std² + mean. A region may reach outside the window, as for a forecast.

        >>> gp = GPPointProcess(cells=16, optimize=False).fit([1, 2, 2.5, 3, 8], window=(0, 10))
        >>> round(gp.expected_count((0, 5)) + gp.expected_count((5, 10)))
        5
        """
        mean, std = self._cox.count(self._region(region))
        return (mean, std) if return_std else mean

    def score(self, points: UserData) -> float:
        """The log likelihood, in nats, of another whole pattern in the same window.

        That is Σ log λ(point) − ∫λ, where λ is what `predict` gives. Higher is better. It depends
        on the units, and the difference between two models does not.

        >>> gp = GPPointProcess(cells=16, optimize=False).fit([1, 2, 2.5, 3, 8], window=(0, 10))
        >>> gp.score([1.5, 2.2]) > gp.score([6.5, 9.9])
        True
        """
        cox = self._cox
        return cox.log_likelihood(cox.axes.read(points))

    def simulate(
        self, region: UserData = None, *, random_state: int | None = None
    ) -> Array | pa.Table:
        """A new pattern (m, d) in a region or the window, from one posterior draw of the intensity.

        It is an array, or an Arrow table if a coordinate is a date. A seed gives one pattern;
        it is the estimator's own unless `random_state` is given.

        >>> gp = GPPointProcess(cells=16, optimize=False).fit([1, 2, 2.5, 3, 8], window=(0, 10))
        >>> gp.simulate(random_state=1).shape[1]
        1
        """
        cox = self._cox
        random = np.random.default_rng(self._seed(random_state))
        points = cox.simulate(self._region(region), random)
        if not cox.axes.dates:
            return points
        columns = [cox.axes.cells(axis, values) for axis, values in enumerate(points.T)]
        return pa.table(columns, cox.axes.names)

    @property
    def effects_(self) -> dict[str, tuple[float, float]]:
        """For each covariate, the posterior (mean, std) of its slope on the log intensity.

        One more unit of the covariate multiplies the intensity by exp(slope).
        """
        effects = zip(self._cox.covariates, *self._cox.effects, strict=True)
        return {covariate.name: (float(mean), float(std)) for covariate, mean, std in effects}

    @property
    def kernel_(self) -> Kernel:
        """The fitted kernel, with plain numbers in the data's units as hyperparameters."""
        return super().kernel_.field

    @property
    def _cox(self) -> Cox:
        state = self._fitted_state
        assert state.domain is not None
        return Cox.of(state.domain, state.schema, state.fits[0])

    def _summary(self, state: State) -> Summary:
        cox = self._cox
        effects = (f"{name} {mean:.3g} ± {std:.2g}" for name, (mean, std) in self.effects_.items())
        details = {
            "columns": list(cox.axes.names),
            "column_types": {column.name: column.kind for column in cox.axes.columns},
            "window": cox.window.describe(cox.axes),
            "points": cox.points,
            "cells": len(cox.mesh),
            "effects": ", ".join(effects) or None,
        }
        return summary.of_model(state, details)

    def _try_out(self) -> None:
        cox = self._cox
        cox.summaries(cox.mesh.pieces(cox.mesh.cuts).X[[0]], 0.95)

    def _specification(self) -> Request:
        return settings.read_request(self.get_params(deep=False) | _IMPLIED)

    def _region(self, region: UserData) -> Window | None:
        if region is None:
            return None
        cox = self._cox
        return Window.read(region, cox.axes, "region").turn_towards(cox.window)

    def _predictions(self, X: UserData, level: float = 0.95) -> dict[str, Array]:
        cox = self._cox
        level = positive_number("level", level, below=1)
        return cox.summaries(cox.axes.read(X), level)


def _keys_of(points: Array) -> RowKeys:
    """Returns the keys of the points, each as a row with a count of one."""
    return RowKeys.of(points, np.ones((len(points), 1)))
