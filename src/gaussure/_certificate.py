"""The statement of how far a fitted model is from the exact GP."""

from decimal import ROUND_UP, Context

from gaussure._values.value import Value


class Certificate(Value):
    """How far a fitted model is from the exact GP with the same hyperparameters.

    `str(certificate)` says it in one sentence.

    Attributes:
        kind: "exact", "bound", or "none".
        reason: how the figure was obtained, or why there is none.
        rows: the number of training rows.
        rank: the size of the basis; for the exact GP, the number of rows.
        kl: an upper bound in nats on KL(exact ‖ this model), between the two
            distributions of the training targets. None if the kind is "none".
        log_evidence: (lower, upper) for the exact GP's log evidence, or None.
        tolerance: the KL a row that the fit was asked for, or None.

    >>> from gaussure import GPRegressor
    >>> gp = GPRegressor("RBF", "Exact", optimize=False).fit([[0], [1], [2]], [1, 3, 2])
    >>> gp.certificate_.kind, gp.certificate_.kl
    ('exact', 0.0)
    """

    kind: str
    reason: str
    rows: int
    rank: int
    kl: float | None = None
    log_evidence: tuple[float, float] | None = None
    tolerance: float | None = None

    @property
    def kl_per_row(self) -> float | None:
        """`kl` over `rows`, in nats a row."""
        return None if self.kl is None else self.kl / self.rows

    @property
    def met(self) -> bool | None:
        """Whether `kl_per_row` is within the tolerance; None if none was asked for."""
        if self.tolerance is None:
            return None
        return self.kl_per_row is not None and self.kl_per_row <= self.tolerance

    def __str__(self) -> str:
        if self.kind == "exact":
            return f"This is the exact GP, {self.reason}."
        if self.kl is None:
            return f"The distance from the exact GP is not certified: {self.reason}."
        verdict = ""
        if self.tolerance is not None:
            verb = "meets" if self.met else "misses"
            verdict = f", which {verb} the tolerance of {self.tolerance:g}"
        return (
            f"At rank {self.rank:,} the KL divergence from the exact GP is at most "
            f"{_upwards(self.kl)} nats, or {_upwards(self.kl / self.rows)} a row{verdict}."
        )


def _upwards(bound: float) -> str:
    """Three digits, rounded up so that the printed number is a bound too."""
    return f"{float(Context(prec=3, rounding=ROUND_UP).create_decimal(bound)):.3g}"
