"""Fitting of hyperparameters and networks."""
