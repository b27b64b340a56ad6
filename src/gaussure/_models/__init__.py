"""The two fitted things, `GP` and `Ensemble`, and their parts."""
