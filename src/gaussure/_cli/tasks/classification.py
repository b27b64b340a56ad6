"""What the commands make of a classifier's probabilities."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from gaussure._cli.console import say
from gaussure._cli.flags import Job, PredictionFlags, refuse
from gaussure._cli.splits import Trial, drop_uncounted
from gaussure._cli.tasks.base import Columns, Scores
from gaussure._cli.tasks.table import TableTask
from gaussure._core.data import Array, Positions
from gaussure._core.errors import counted
from gaussure._estimators import class_scores, classes, conformal, later_rows, update
from gaussure._estimators.classifier import GPClassifier
from gaussure._estimators.decisions import Detection, decide, mark_decisions
from gaussure._estimators.late_levels import make_room
from gaussure._estimators.measures import Measured
from gaussure._tables.encode.labels import LabelSet
from gaussure._tables.read.samples import Sample


class Classification(TableTask):
    gp: GPClassifier

    def __init__(self, gp: GPClassifier, job: Job) -> None:
        super().__init__(gp, job)
        refuse(job.measures.for_numbers_only, "a fitted classifier")

    def _predict_rows(self, X: pa.Table, measured: Measured, options: PredictionFlags) -> Columns:
        """Returns the class or each label, each probability, and the set if it is calibrated."""
        about_numbers = {
            "latent": options.latent,
            "exact_bounds": options.exact_bounds,
            "components": options.components,
        }
        refuse(about_numbers, "classes")
        refuse({"weight": self.job.measures.weight}, "a classifier's predictions")
        state = self.state
        chances = classes.probabilities(state, X)
        if state.label_set.several:
            columns = self._name_labels(chances)
        else:
            columns = self._name_class(chances)
        for name, chance in zip(state.names, chances.T, strict=True):
            columns[f"p_{name}"] = chance
        if state.scores is not None:
            names = np.array(state.names, object)
            sets = conformal.class_sets(chances, state.scores.cpu().numpy(), options.level)
            columns["set"] = pa.array(["|".join(names[is_inside]) for is_inside in sets])
        return columns

    def _name_class(self, chances: Array) -> Columns:
        places = decide(self.state, chances)
        return {"class": pa.array(self.state.label_set.array[places].tolist())}

    def _name_labels(self, chances: Array) -> Columns:
        """Returns whether each label is on, in the words that the fit's files had for that."""
        state = self.state
        usual_words = (False, True) if np.dtype(state.label_set.dtype) == bool else (0, 1)
        words = {notation.name: notation.words for notation in state.schema.notations}
        return {
            name: pa.array(words.get(name) or usual_words).take(is_on.astype(int))
            for name, is_on in zip(state.names, mark_decisions(state, chances).T, strict=True)
        }

    def _pool_scores(
        self, trials: Iterable[Trial], level: float, are_refits: bool
    ) -> dict[str, Scores]:
        state = self.state
        chances, truth = _pool_classes(trials, state.label_set)
        strangers = 0 if state.label_set.several else int((~truth.any(1)).sum())
        if strangers:
            say(f"Counted {counted(strangers, 'row')} of a class that the fit never saw as wrong.")

        decisions = mark_decisions(state, chances)  # by this model's rule, and not by a fold's
        scores = class_scores.scores(chances, truth, decisions, state.label_set)
        detection = Detection.of(state, chances, truth)
        if detection:
            say(f"{detection.rule}, and recall and precision are for that rule.")
            scores["recall"] = detection.recall
            scores["precision"] = detection.precision
        if state.scores is not None and not are_refits:  # The calibration is this model's alone.
            sets = conformal.class_sets(chances, state.scores.cpu().numpy(), level)
            scores["coverage"] = (sets * truth).sum(1).mean()
            scores["set_size"] = sets.sum(1).mean()
        return {"": scores}

    def _render_page(self, rows: Sample, title: str, level: float) -> str:
        from gaussure.plot._report.classes import page

        return page(self.gp, rows.X, rows.y, title=title, level=level)

    def calibrate(self, level: float, force: bool) -> int:
        _, rows = self._read_labelled()
        rows = drop_uncounted(rows)
        self.gp.calibrate(rows.X, rows.y, level, force=force)
        return len(rows.y)

    def update(self, force: bool) -> int:
        _, rows = self.reader.read_labelled(to_learn=True)
        weight = Measured(**rows.noise).sample_weight
        if not force:
            roomy = make_room(self.state, rows.X)
            _, encoded_rows = later_rows.read_update_classes(roomy, rows.X, rows.y, weight)
            update.need_new(self.state, encoded_rows)
        self.gp.partial_fit(rows.X, rows.y, sample_weight=weight, force=True)
        return int(rows.is_usable.sum())

    def choose_threshold(
        self, positive: str | None, *, recall: float | None, costs: tuple[float, float] | None
    ) -> None:
        """Sets the model's threshold, by the costs or by the recall on the files."""
        if positive is not None:
            self.gp.set_params(positive=positive)
        if self.job.data:
            _, rows = self._read_labelled()
            self.gp.choose_threshold(rows.X, rows.y, recall=recall, costs=costs)
        else:
            self.gp.choose_threshold(recall=recall, costs=costs)


def _pool_classes(trials: Iterable[Trial], labels: LabelSet) -> tuple[Array, Array]:
    """Returns the probabilities and the 0/1 truth of all labelled rows, each (rows, classes).

    A fold's model may lack a rare class, or know one that is not among the saved model's labels.
    So its columns are moved to the places of those labels, and any others follow them.
    """
    chances_by_trial = []
    truth_by_trial = []
    for state, rows in trials:
        cells = np.array(state.label_set.values, object)[:, None]
        new_values = cells[labels.codes(cells) < 0, 0]
        labels = labels._with(values=(*labels.values, *new_values))
        places = labels.codes(cells)
        truth, is_labelled = classes.truth(state, rows.y, len(rows.X))
        chances_by_trial.append((classes.probabilities(state, rows.X)[is_labelled], places))
        truth_by_trial.append((truth[is_labelled], places))
    width = len(labels.values)
    return _stack_columns(chances_by_trial, width), _stack_columns(truth_by_trial, width)


def _stack_columns(blocks: list[tuple[Array, Positions]], width: int) -> Array:
    """Returns the blocks one below another, each with its columns at its places, and else 0."""
    wide_blocks = []
    for block, places in blocks:
        wide_block = np.zeros((len(block), width))
        wide_block[:, places] = block
        wide_blocks.append(wide_block)
    return np.concatenate(wide_blocks)
