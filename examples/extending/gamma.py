"""A likelihood of your own: the distribution of y, given the function's value."""

from torch import distributions

from gaussure.likelihoods import Family


class Gamma(Family):
    """Positive, skewed targets such as costs, with mean exp(f) and std exp(f) / √shape."""

    shape: float = 4.0

    def distribution(self, f):
        return distributions.Gamma(self.shape, self.shape / f.exp())
