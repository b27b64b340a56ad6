"""One self-contained HTML page about a model."""

from gaussure._report.regression import page

__all__ = ["page"]
