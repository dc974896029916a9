"""The user's word on a table's unit and sign of power, where the figures alone leave them in doubt."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gridse.errors import InputError
from gridse.tables.schema import POWERS
from gridse.tables.snapshots import Snapshots

PowerUnit = Literal["mw", "kw"]
Sign = Literal["consumption", "generation"]

UNIT_ADVICE = "name the columns p_kw and q_kvar, or pass --power-unit kw (--power-unit mw if they are right)"
SIGN_ADVICE = (
    "consumption must be positive; pass --sign generation if generation is positive at the buses "
    "(--sign consumption if the signs are right)"
)


@dataclass(frozen=True)
class Conventions:
    """What the power columns hold. Whatever is left unsaid is checked against the figures."""

    power_unit: PowerUnit | None = None
    sign: Sign | None = None
    """Which is positive at a bus. A line's flow is always positive into the line."""

    def __post_init__(self) -> None:
        if self.power_unit not in (None, "mw", "kw"):
            raise InputError(f"the power unit must be mw or kw, not {self.power_unit!r}")
        if self.sign not in (None, "consumption", "generation"):
            raise InputError(f"the sign must be consumption or generation, not {self.sign!r}")

    def standardise(self, snapshots: Snapshots) -> Snapshots:
        """The same readings in MW and Mvar, with consumption positive."""
        if self.power_unit != "kw" and self.sign != "generation":
            return snapshots
        unit, sign = 1e-3 if self.power_unit == "kw" else 1.0, -1.0 if self.sign == "generation" else 1.0
        factors = np.array(
            [(unit * (sign if c.bus else 1.0)) if c.quantity in POWERS else 1.0 for c in snapshots.channels]
        )
        return replace(snapshots, values=snapshots.values * factors, stds=snapshots.stds * np.abs(factors))


STANDARD = Conventions("mw", "consumption")
"""For tables that gridse made itself."""
