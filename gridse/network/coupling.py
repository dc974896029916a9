"""What joins the phases of a three-phase grid, where each bus is one phase and each branch one conductor."""

from dataclasses import dataclass, field

import numpy as np


def _no_pairs() -> np.ndarray:
    return np.zeros((0, 2), dtype=int)


def _no_phasors() -> np.ndarray:
    return np.zeros(0, dtype=complex)


@dataclass(frozen=True)
class Coupling:
    """A conductor's law is `V_to = (V_from + sum(share V_bus)) / turns - z I - sum(mutual_z I_other)`.

    Phasors are the true ones, so phase b lies near -120 degrees. Each phase has the base of 1 MVA, and of its voltage
    to earth. Every pair is listed once.
    """

    sites: np.ndarray
    """For each bus, a number that the phases of one place share. A place has at most three."""
    phases: np.ndarray
    """For each bus: 0, 1 or 2 for a, b or c."""
    bundles: np.ndarray
    """For each branch, a number that the conductors of one line or bank share. They join the same two sites, in the
    same direction, and end at different buses. The bundle that feeds a site reaches all of its phases."""
    mutuals: np.ndarray = field(default_factory=_no_pairs)
    """Pairs of branches of one bundle."""
    mutual_z_pu: np.ndarray = field(default_factory=_no_phasors)
    mutual_y_pu: np.ndarray = field(default_factory=_no_phasors)
    """Their entry in the line's charging admittance matrix, half of which is at each end."""
    windings: np.ndarray = field(default_factory=_no_pairs)
    """A branch, and a further bus of its from site that its winding spans. Its from end is nearer to the source."""
    winding_shares: np.ndarray = field(default_factory=lambda: np.zeros(0))
    shunts: np.ndarray = field(default_factory=_no_pairs)
    """Pairs of buses of one site."""
    shunt_pu: np.ndarray = field(default_factory=_no_phasors)
    """Their entry in the admittance matrix, as from a capacitor in delta or an earthing transformer."""

    def spans(self, from_points: np.ndarray) -> np.ndarray:
        """The nominal voltage across each branch's from end, over that to earth. It is √3 for a winding in delta."""
        across, (wound, spanned) = np.ones(len(from_points), dtype=complex), self.windings.T
        lags = self.phases[spanned] - self.phases[from_points[wound]]
        np.add.at(across, wound, self.winding_shares * np.exp(-2j * np.pi / 3 * lags))
        return np.abs(across)

    @classmethod
    def none(cls, buses: int, branches: int) -> "Coupling":
        """That of a balanced grid."""
        return cls(np.arange(buses), np.zeros(buses, dtype=int), np.arange(branches))
