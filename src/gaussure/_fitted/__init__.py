"""Fitted models as wholes: from a table's numbers to answers in the target's units."""
