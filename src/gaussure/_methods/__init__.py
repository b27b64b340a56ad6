"""Methods: from a model and rows to an objective, and to a posterior."""
