"""The errors that gridse raises on purpose."""

from collections.abc import Iterable
from importlib.util import find_spec


class GridseError(Exception):
    """Base of all errors that gridse raises on purpose."""


class InputError(GridseError, ValueError):
    """The user's file or option is at fault. Holds every fault found, not only the first."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        if len(self.faults) == 1:
            return self.faults[0]
        return "\n".join([f"{len(self.faults)} faults:", *(f"- {fault}" for fault in self.faults)])


class UnfitError(GridseError):
    """A model does not fit its held-out weeks, and is not kept."""


class UnfitWarning(UserWarning):
    """A model does not fit its held-out weeks."""


def require(module: str, extra: str, purpose: str) -> None:
    """Refuse work that needs an optional package which is not installed."""
    if find_spec(module) is None:
        raise InputError(missing_extra(extra, purpose))


def missing_extra(extra: str, purpose: str) -> str:
    """Names an extra, with its install command."""
    return f'{purpose} needs the `{extra}` extra: in a clone of gridse, run pip install ".[{extra}]"'


def listing(items: Iterable[object], most: int = 10) -> str:
    """Name the first few items, and count the rest."""
    names = list(items)
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`, `3 buses`, `4 lines or transformers`."""
    plural = " or ".join(one + ("es" if one.endswith("s") else "s") for one in noun.split(" or "))
    return f"{count:,} {noun if count == 1 else plural}"
