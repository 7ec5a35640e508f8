"""The warnings that fastlin raises. Bad input is a plain ValueError or TypeError."""


class RankWarning(UserWarning):
    """Some columns are collinear, so the data do not determine their coefficients."""


class SeparationWarning(UserWarning):
    """Some columns separate the classes, so the likelihood has no maximum."""
