"""The GP on each row's nearest neighbours."""
