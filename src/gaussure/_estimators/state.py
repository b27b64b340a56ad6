"""Everything that a fitted estimator knows."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError, brief, counted
from gaussure._core.values import Transient, Value
from gaussure._estimators.baselines import Baseline, Logistic
from gaussure._estimators.measures import MeasureColumns
from gaussure._estimators.points.cox import Domain
from gaussure._estimators.sketch import Sketch
from gaussure._models.model import Model
from gaussure._models.outputs.base import Outputs
from gaussure._models.outputs.copula import Copula
from gaussure._models.outputs.kinds import outputs_of
from gaussure._models.outputs.principal import Principal
from gaussure._tables.compare.profile import Profile
from gaussure._tables.encode.labels import LabelSet
from gaussure._tables.encode.schema import Schema
from gaussure.likelihoods._base import Traits

LogEntry: TypeAlias = dict[str, float | str]
PerTarget: TypeAlias = Any  # a fitted attribute, or a list of them if y has several columns


class State(Value, tag="State"):
    """One immutable object, so that a refit takes effect all at once or not at all."""

    fits: tuple[Model, ...] | Principal  # one for each target of a regression, and otherwise one
    schema: Schema
    history: tuple[LogEntry, ...] = ()  # the steps of training
    tried: tuple[LogEntry, ...] = ()  # the models that were compared
    scores: Tensor | None = None  # sorted conformal scores, once calibrated
    skipped: int = 0  # rows that had no target
    baseline: Baseline | Logistic | None = None
    digest: tuple[int, ...] | None = None  # checksums of the training rows
    sketch: Sketch = Sketch()
    labels: LabelSet | None = None  # of a classifier
    domain: Domain | None = None  # of a point process
    copies: int = 0  # rows of the fit that were left out as copies of others
    groups: int = 0  # how many the fit was given
    threshold: float | None = None  # the chance from which the class of interest is named
    measures: MeasureColumns = MeasureColumns()
    shares: tuple[dict[str, float], ...] = ()  # of the variance by term, at the fit of each target
    copula: Copula | None = None  # of targets that were fitted apart, unless they are independent
    trained_rows: int = 0  # how many its first fit had, without their copies; 0 if not known
    recipe: ClassVar[Transient] = Transient()  # the `Recipe` of that fit
    profile: Profile | None = None  # of the columns, which files of earlier formats lack
    leaks: tuple[str, ...] = ()  # a sentence on each column that gives a target away
    censored_rows: int | None = None  # of the first fit, if it was told which those are
    follow_up: float | None = None  # the longest time of that fit, if lifetimes were cut short
    pieces: ClassVar[Transient] = Transient()  # the training rows, as each call brought them
    units: ClassVar[Transient] = Transient()  # the `UnitsOfRows` of the fit, copies included

    @property
    def outputs(self) -> Outputs:
        """All the targets together."""
        return outputs_of(self.fits, self.copula)

    @property
    def components(self) -> int:
        """The number of principal components through which the targets are fitted, if any."""
        fitted = len(self.outputs.fitted_places)
        return fitted if fitted < len(self.fits) else 0

    @property
    def label_set(self) -> LabelSet:
        """The classes or the labels, for code that only a classifier reaches."""
        assert self.labels is not None
        return self.labels

    @property
    def names(self) -> list[str]:
        """The names of the targets, the labels or the classes."""
        if self.labels and not self.labels.several:
            return [f"{v:.0f}" if isinstance(v, float) else str(v) for v in self.labels.values]
        targets = self.schema.targets
        if len(targets) == 1:
            return [targets[0] or "y"]
        return [name or f"y{j}" for j, name in enumerate(targets)]

    def find_class(self, target: object) -> int | None:
        """Returns the place of this class or label, or for None that of any class of interest."""
        if target is None:
            return self.label_set.of_interest
        listed: list[object] = [*(self.names if isinstance(target, str) else self.label_set.values)]
        if target not in listed:
            raise GaussureError(f"{brief(target)} is none of the classes {brief(self.names)}.")
        return listed.index(target)

    @property
    def traits(self) -> Traits:
        """The traits of the likelihood that the first target's rows must suit."""
        return self.fits[0].binding_likelihood._traits

    @property
    def device(self) -> torch.device:
        return self.fits[0].lead.device

    @property
    def rows(self) -> int:
        """The number of training rows, of the target that has most."""
        return max(model.row_count for model in self.fits)

    @property
    def holds_rows(self) -> bool:
        """Whether its file would reveal training rows."""
        return self.schema.ledger is not None or any(model.holds_rows for model in self.fits)

    @property
    def grows(self) -> bool:
        """Whether its size follows the number of rows."""
        return all(model.grows for model in self.fits)

    @property
    def notes(self) -> list[str]:
        """Sentences on what became of the files, the rows and the columns."""
        notes = [*self.leaks, *self.schema.notes]
        if self.skipped:
            notes.append(f"Skipped {counted(self.skipped, 'row')} with no target.")
        if self.censored_rows is not None:
            notes.append(f"Took the target of {counted(self.censored_rows, 'row')} for a bound.")
        if self.follow_up is not None:
            notes.append(f"A contrast counts the time up to {self.follow_up:g}, the longest seen.")
        if self.copies:
            copies = counted(self.copies, "row")
            notes.append(f"Left out {copies} that copied another, target and all.")
        if self.components:
            through = counted(self.components, "principal component")
            notes.append(f"The {len(self.fits):,} targets are fitted through {through}.")
        return notes + [column.note for column in self.schema.columns if column.note]

    @property
    def certified(self) -> Self:
        """The same state with whole certificates, which each model works out once."""
        return self._with(fits=self.outputs.map_models(lambda model: model.certified))

    def for_target(self, place: int) -> Self:
        """Returns the state of one target."""
        if len(self.fits) == 1:
            return self
        baseline = self.baseline.for_target(place) if isinstance(self.baseline, Baseline) else None
        return self._with(
            fits=(self.fits[place],),
            schema=self.schema._with(targets=(self.schema.targets[place],)),
            scores=None if self.scores is None else self.scores[:, place],
            baseline=baseline,
            shares=self.shares[place : place + 1],
            copula=None,
        )

    @property
    def of_fitted_targets(self) -> Self:
        """The state for a description, with only the targets that have kernels of their own."""
        if not self.components:
            return self
        places = self.outputs.fitted_places
        names = self.names
        schema = self.schema._with(targets=tuple(names[place] for place in places))
        return self._with(fits=tuple(self.fits[place] for place in places), schema=schema)

    def for_member(self, place: int, member: Model) -> "State":
        """Returns the state of one member of a target's model, which knows only the columns."""
        return State(fits=(member,), schema=self.for_target(place).schema)

    def per_target(self, attribute: Callable[[Model], object]) -> PerTarget:
        """Returns the attribute of the one model, or a list of them for several."""
        values = [attribute(model) for model in self.fits]
        return values if len(values) > 1 else values[0]


def stack_targets(answers: Sequence[Array]) -> Array:
    """Returns the one target's answer, or those of several along a new last axis."""
    return np.stack(answers, -1) if len(answers) > 1 else answers[0]
