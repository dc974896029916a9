"""Descent on an objective that proposes its own steps. This knows no kind of parameter."""

from dataclasses import dataclass
from enum import Enum
from typing import Generic, Protocol, Self, TypeVar

from gridse.progress import log, track

MOST_ROUNDS, MOST_CORRECTIONS = 40, 5
# A correction is tried if this many times what it promises would save the step.
OPTIMISM = 1.2
# After a step is taken back, the next is this share as long. The search ends below the second figure.
SHORTER, LEAST_REACH, NEARLY = 0.4, 0.1, 0.9
# A step that fails is not tried again if it could gain only so many tolerances.
FEW = 3


class Point(Protocol):
    """The objective at one guess."""

    @property
    def cost(self) -> float:
        """What is to be lowered."""

    @property
    def promise(self) -> float:
        """How far the cost should fall by correcting alone."""

    @property
    def hope(self) -> float:
        """How far it should fall by a whole step."""

    @property
    def tolerance(self) -> float:
        """A fall of the cost that is not worth another step."""

    def stepped(self, reach: float) -> Self | None:
        """The objective after this share of the step that it proposes, or None where it has no value."""

    def corrected(self, count: int) -> Self | None:
        """The same after a step straight down. A long step along a curved valley ends up on its wall.

        So does each correction that follows the valley a little, so the higher its `count`, the straighter it goes.
        """


SomePoint = TypeVar("SomePoint", bound=Point)


class Stop(Enum):
    """Why the search ended."""

    converged = "further steps gained next to nothing"
    stalled = "no step lowered the objective"
    exhausted = f"it was still improving after {MOST_ROUNDS} rounds"


@dataclass(frozen=True)
class Descent(Generic[SomePoint]):
    """The best point, and the cost of each better one on the way to it."""

    best: SomePoint
    stop: Stop
    costs: list[float]


def minimise(best: SomePoint, description: str) -> Descent[SomePoint]:
    """A step stands if it lowers the cost, by itself or with its corrections. Otherwise a shorter one is tried."""
    reach, costs, setbacks, since = 1.0, [best.cost], 0, 0
    for _ in track(range(MOST_ROUNDS), description):
        trial = _corrected(best.stepped(reach), best)
        fall = best.cost - trial.cost if trial else -float("inf")
        log.debug("A step of reach %.2f lowers the objective by %.4g", reach, fall)
        if trial and fall > 0:
            best = trial
            costs.append(best.cost)
        del trial  # A point of a large feeder takes gigabytes.
        is_flat = abs(fall) < best.tolerance and (reach < 1 or best.promise < FEW * best.tolerance)
        if is_flat or (fall < 0 and best.hope < FEW * best.tolerance):
            return Descent(best, Stop.converged, costs)
        # A whole step can hold one bad choice, and would again. So each setback lengthens the wait for the next one.
        has_paid = fall > best.tolerance
        setbacks, since = (setbacks, since + 1) if has_paid else (setbacks + (reach == 1), 0)
        reach = min(reach / SHORTER, 1.0 if since >= setbacks**2 else NEARLY) if has_paid else reach * SHORTER
        if reach < LEAST_REACH:
            return Descent(_settled(best), Stop.stalled, costs)
    return Descent(best, Stop.exhausted, costs)


def _settled(point: SomePoint) -> SomePoint:
    """After those corrections that lower its cost, for as long as they promise much."""
    for count in range(1, MOST_CORRECTIONS + 1):
        if point.promise < FEW * point.tolerance:
            break
        if (trial := point.corrected(count)) and trial.cost < point.cost:
            point = trial
    return point


def _corrected(trial: SomePoint | None, best: SomePoint) -> SomePoint | None:
    """For as long as that changes anything, and might yet save the step."""
    before = float("inf")
    for count in range(1, MOST_CORRECTIONS + 1):
        if trial is None or abs(trial.cost - before) < best.tolerance:
            break
        if not best.tolerance < trial.cost - best.cost < OPTIMISM * trial.promise:
            break
        before, trial = trial.cost, trial.corrected(count)
    return trial
