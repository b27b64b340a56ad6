"""What a user may say about training."""

from gaussure._core.errors import positive_number, whole_number
from gaussure._core.values import Value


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
