"""Learning by acting."""

__all__: list[str] = []
