"""How training says that it diverged."""

from gridse.errors import GridseError


class DivergenceWarning(UserWarning):
    """Training diverged. The model is usable: it is back at its best state, which may be its start."""


class DivergenceError(GridseError, ArithmeticError):
    """Training has no finite state to go back to."""
