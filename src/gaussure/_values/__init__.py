"""Frozen values that print as the text that rebuilds them."""
