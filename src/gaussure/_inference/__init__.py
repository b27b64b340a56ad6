"""Fits one fully specified model, and chooses nothing."""
