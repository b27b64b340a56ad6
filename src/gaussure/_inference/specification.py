"""What is to be fitted, and how."""

from typing import Any, Literal, NamedTuple

from torch import Tensor

from gaussure._core.data import ColumnMetadata
from gaussure._core.errors import positive_number, whole_number
from gaussure._core.values import Value
from gaussure.likelihoods import Gaussian
from gaussure.likelihoods._base import Traits

MEANS = ("constant", "zero", "linear")
TRANSFORMS = ("auto", "none", "log")


class Training(Value):
    """Overrides for the optimiser. What is left unset follows from the size of the data.

    A kernel with a network trains by AdamW on minibatches, and so does any model once
    `batch_size` or `learning_rate` is given. Other models train by L-BFGS on all rows,
    where `epochs` limits the iterations.

    Args:
        epochs: passes over the training rows.
        batch_size: rows in each step.
        learning_rate: the peak rate of a schedule that rises, then falls to zero.

    >>> Training(epochs=20)
    Training(epochs=20)
    """

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        if self.epochs is not None:
            self._set(epochs=whole_number("epochs", self.epochs))
        if self.batch_size is not None:
            self._set(batch_size=whole_number("batch_size", self.batch_size, low=2))
        if self.learning_rate is not None:
            self._set(learning_rate=positive_number("learning_rate", self.learning_rate))


class Specification(NamedTuple):
    """A model and the settings of its fit. `fit` needs all three parts; None stands for "auto"."""

    kernel: Any
    method: Any
    likelihood: Any
    mean: str = "constant"
    tolerance: float | None = None
    optimize: bool = True
    training: Training = Training()
    seed: int = 0
    transform: str = "none"  # the scale that the rows are on, or are to be put on
    metadata: ColumnMetadata = ColumnMetadata()

    # No argument of an estimator sets the rest.
    members: tuple[Any, ...] = ()  # of a `Stack`, each a specification
    streams: bool = False  # The rows are a sample, which the others will join through statistics.
    any_method: bool = False  # `method` only trains, and the tolerance chooses the final one.
    max_rows: int | None = None  # how many of the rows train the hyperparameters
    epochs: int | None = None  # of a network, if `training` has none
    hyperprior: Any = None  # from a `Prior` to its log density
    retrain: bool = True  # False keeps the kernel of the fit's `start`, which had the same rows.
    temper: bool = False  # Left-out rows set the inverse temperature of classes.
    gated: bool = False  # A stack's gate will rescale the noise.
    stop_after: Literal["training", "conditioning", "certifying"] = "certifying"

    @property
    def traits(self) -> Traits:
        """Of the likelihood. Those of "auto" are all additive."""
        return (self.likelihood or Gaussian)._traits


class Split(NamedTuple):
    """The places of rows that a model is validated on and of those that train it, shuffled."""

    held: Tensor
    rest: Tensor
