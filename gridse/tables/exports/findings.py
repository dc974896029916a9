"""The faults and notes of one import."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gridse.errors import InputError, counted, listing

MOST_FAULTS = 50
"""One slip can give a fault for each of thousands of meters."""


def named(noun: str, names: Iterable[object]) -> str:
    """`meter 7`, or `12 meters (1, 2, ...)`."""
    distinct = list(dict.fromkeys(names))
    return f"{noun} {distinct[0]}" if len(distinct) == 1 else f"{counted(len(distinct), noun)} ({listing(distinct, 5)})"


class Findings:
    """Collects sentences, and says once what holds for many meters.

    In a sentence, `{meters}` stands for all the meters it was said of, and `{count}` for the sum of their counts.
    """

    def __init__(self) -> None:
        self._notes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._warnings: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._faults: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def note(self, sentence: str, meter: str = "", count: int = 1) -> None:
        """Record what was read, dropped or assumed, unless the count is zero."""
        if count:
            self._notes[sentence][meter] += int(count)

    def warn(self, sentence: str, meter: str = "", count: int = 1) -> None:
        """A note that goes before the others, since readings were lost or assumed."""
        if count:
            self._warnings[sentence][meter] += int(count)

    def fault(self, sentence: str, meter: str = "") -> None:
        """Record what the user has to put right."""
        self._faults[sentence][meter] += 1

    def file_faults(self, file: str, faults: Iterable[str]) -> None:
        """Record faults under their file's name."""
        for fault in faults:
            self.fault(f"{file}: {fault}")

    def raise_faults(self) -> None:
        """Raise all faults together, if there are any."""
        if self._faults:
            faults = _sentences(self._faults)
            rest = [f"and {len(faults) - MOST_FAULTS:,} more"] if len(faults) > MOST_FAULTS else []
            raise InputError(*faults[:MOST_FAULTS], *rest)

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings and then the notes, in the order they were first made."""
        return _sentences(self._warnings) + _sentences(self._notes)


def _sentences(said: dict[str, Counter[str]]) -> tuple[str, ...]:
    return tuple(
        sentence.replace("{count}", f"{counts.total():,}").replace("{meters}", named("meter", counts))
        for sentence, counts in said.items()
    )
