"""Log-Gaussian Cox processes: windows, cells, covariates, and the fit."""
