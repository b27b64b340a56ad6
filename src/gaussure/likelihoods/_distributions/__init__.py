"""Predictive distributions, one for each row."""
