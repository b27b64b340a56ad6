"""What the commands make of a regressor's distributions."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from gaussure._cli.flags import FoldFlags, PredictionFlags, refuse
from gaussure._cli.splits import Trial, drop_uncounted
from gaussure._cli.tasks import lifetimes, sums
from gaussure._cli.tasks.base import Columns, Scores
from gaussure._cli.tasks.plausibility import check_plausible
from gaussure._cli.tasks.reader import with_groups
from gaussure._cli.tasks.table import TableTask
from gaussure._core.data import Array, Mask
from gaussure._core.names import fold
from gaussure._estimators import answers, forecasting, later_rows, update
from gaussure._estimators.backtest import Backtest, backtest
from gaussure._estimators.components import components_of
from gaussure._estimators.late_levels import make_room
from gaussure._estimators.measures import Measured
from gaussure._estimators.monotonic import find_number_column
from gaussure._estimators.regressor import GPRegressor
from gaussure._tables.read.files import Sheet
from gaussure._tables.read.samples import Sample

_USUAL_ORIGINS = 3
_SCORES = ("rmse", "mae", "nlpd", "crps", "coverage")


class Regression(TableTask):
    gp: GPRegressor

    def _predict_rows(self, X: pa.Table, measured: Measured, options: PredictionFlags) -> Columns:
        state = self.state
        distribution, lower, upper = answers.intervals(
            state, X, options.level, options.latent, measured
        )
        if state.traits.discrete and not options.latent:
            lower = lower.astype(int)
            upper = upper.astype(int)
        columns: Columns = {
            "mean": distribution.mean,
            "std": distribution.std,
            "lower": lower,
            "upper": upper,
        }
        if state.censored_rows is not None:  # The mean rests on a tail that no row has shown.
            columns["median"] = distribution.quantile(0.5)
        if options.exact_bounds:
            mean_bounds = answers.exact_mean_bounds(state, X, options.level, measured)
            columns["exact_mean_lower"], columns["exact_mean_upper"] = mean_bounds
            columns["exact_std_lower"], columns["exact_std_upper"] = self.gp.exact_std_bounds(X)
        if options.components:
            for name, component in components_of(state, X, measured).items():
                columns[f"component_{name}"] = component.mean
                columns[f"component_{name}_std"] = component.std
        return forecasting.by_target(state, columns)

    def draw(
        self, count: int, seed: int, noise: bool, required_columns: Sequence[str]
    ) -> Iterator[tuple[Sheet, Columns]]:
        functions = None if noise else self.gp.sample_functions(count, random_state=seed)

        def answer(rows: Sample) -> Columns:
            if functions is None:
                values = np.moveaxis(self.gp.sample_y(rows.X, count, seed, **rows.noise), -1, 0)
            else:
                values = functions(rows.X)
            draws = enumerate(values, start=1)
            return forecasting.by_target(self.state, {f"draw_{i}": draw for i, draw in draws})

        return self._answer_files(answer, required_columns, at_once=noise)

    def invert(self, column: str, level: float) -> tuple[Sheet, Columns]:
        """An open end is an empty cell, since a workbook cannot hold an infinity."""
        unknown, _ = find_number_column(self.state.schema, column, "invert")
        sheet, rows = self.reader.read_readings(unknown.name)
        found = self.gp.invert(rows.y, unknown.name, rows.X if rows.X.num_columns else None)
        quantiles = found.quantile([[0.5], [(1 - level) / 2], [(1 + level) / 2]])
        columns: Columns = {
            name: pa.array(values, mask=~np.isfinite(values))
            for name, values in zip(("median", "lower", "upper"), quantiles, strict=True)
        }
        is_below, is_above = np.isinf(quantiles[1:])
        sides = np.array([None, "below", "above", "both"])[is_below + 2 * is_above]
        return sheet, columns | {"open": pa.array(sides, pa.string())}

    def _pool_scores(
        self, trials: Iterable[Trial], level: float, are_refits: bool
    ) -> dict[str, Scores]:
        measures = self.job.measures
        if self.state.censored_rows is not None or measures.censored or measures.event:
            return {"": lifetimes.score(trials, level)}
        totals = np.zeros(())  # It becomes (scores, targets).
        counts = np.zeros(())
        for trial in trials:
            terms, is_present = _score_rows(trial, level)
            totals = totals + np.where(is_present, terms, 0).sum(1)
            counts = counts + is_present.sum(0)
        means = totals / np.where(counts, counts, np.nan)
        scores_by_target = {}
        for target, target_means in zip(trial.rows.y.column_names, means.T.tolist(), strict=True):
            scores = dict(zip(_SCORES, target_means, strict=True))
            scores["rmse"] **= 0.5
            scores_by_target[target] = scores
        return scores_by_target

    def backtest(self, folds: FoldFlags, level: float) -> Backtest:
        refuse({"group": folds.group, "forward": folds.forward}, "a backtest")
        _, rows = self._read_labelled()
        refuse({"horizon": "censored" in rows.noise}, "censored rows")
        return backtest(
            self.state,
            drop_uncounted(rows),
            refit=self._refit,
            horizon=folds.horizon or 0,
            origins=_USUAL_ORIGINS if folds.folds is None else folds.folds,
            level=level,
        )

    def _render_page(self, rows: Sample, title: str, level: float) -> str:
        from gaussure.plot._report import regression, survival

        page = survival.page if "censored" in rows.noise else regression.page
        return page(self.gp, rows.X, rows.y, title=title, level=level, **rows.noise)

    def calibrate(self, level: float, force: bool) -> int:
        _, rows = self._read_labelled()
        if not force:
            check_plausible(self.state, rows)
        self.gp.calibrate(rows.X, rows.y, level, **rows.noise, force=force)
        return int(rows.is_usable.sum())

    def update(self, force: bool) -> int:
        state = self.state
        sheet, rows = self.reader.read_labelled(to_learn=True)
        if state.schema.sum_by:
            return sums.add_transactions(self.gp, rows, force)
        group = state.measures.group
        if group and fold(group) in map(fold, sheet.names):
            rows = with_groups(rows, sheet, group)
        if not force:
            roomy = make_room(state, rows.X)
            _, encoded_rows = later_rows.read_update_rows(
                roomy, rows.X, rows.y, Measured(**rows.noise)
            )
            update.need_new(state, encoded_rows)
            check_plausible(state, rows)
        self.gp.partial_fit(rows.X, rows.y, **rows.noise, groups=rows.groups, force=True)
        return int(rows.is_usable.sum())


def _score_rows(trial: Trial, level: float) -> tuple[Array, Mask]:
    """Returns each row's term of each score, (scores, rows, targets), and which targets it has."""
    state, rows = trial
    measured = Measured(**rows.noise)
    y = rows.truth
    distribution, lower, upper = answers.intervals(state, rows.X, level, measured=measured)
    answers.check_targets(state, y, measured.exposure)
    is_present = ~np.isnan(y)
    y = np.where(is_present, y, lower)  # A gap takes a value that the likelihood can score.
    error = np.abs(y - distribution.mean)
    is_covered = (lower <= y) & (y <= upper)
    terms = np.stack([error**2, error, -distribution.log_prob(y), distribution.crps(y), is_covered])
    return terms.reshape(len(terms), len(y), -1), is_present.reshape(len(y), -1)
