"""One self-contained HTML page about a model."""

from gaussure._report.classes import page as class_page
from gaussure._report.regression import page

__all__ = ["class_page", "page"]
