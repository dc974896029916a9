"""Four wires as three: what a line's neutral adds to the drop from phase to neutral.

A neutral's own drop is `c gᵀI`, where g follows from the line's matrix. If the neutral is earthed at one place, it
carries all the return current, c is its impedance, and `Z + c g gᵀ` is exact. Further earthing takes a share of that
current, so c is fitted to the whole circuit's answer to random loads.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gridse.network.dss.banks import BASE_VA, assembled, leg_volts
from gridse.network.dss.bundles import Bundle
from gridse.network.dss.wiring import CUSTOMERS, WOUND, Conductor, Wiring

# So many patterns of load give c within a few percent, where it is not exact.
PATTERNS = 32
# Of a customer's current, at every node, so that a line without customers carries some too.
IDLE_SHARE = 0.01


def with_neutrals(joined: list[Bundle], wiring: Wiring) -> list[Bundle]:
    """The bundles, which were made with every neutral at earth."""
    if not wiring.neutrals:
        return joined
    rows, volts = _answers(wiring)
    return [_with_neutral(bundle, wiring, rows, volts) for bundle in joined]


def _answers(wiring: Wiring) -> tuple[dict[str, int], np.ndarray]:
    """Each conductor's row, and its change of voltage in each pattern. The last row is the earth's."""
    engine, rng = wiring.engine, np.random.default_rng(0)
    rows = {name.lower(): row for row, name in enumerate(engine.Circuit.YNodeOrder())}
    drawn = np.zeros((len(rows) + 1, PATTERNS), dtype=complex)
    customers = [part.conductors[0] for part in wiring.elements if part.kind in CUSTOMERS]
    ends = [(c, row[-1], 1.0) for row in customers for c in row if c in wiring.node_of and c != row[-1]]
    ends += [(c, wiring.references.get(c.bus, Conductor(c.bus, 0)), IDLE_SHARE) for c in wiring.node_of]
    for live, back, size in ends:
        currents = size * np.exp(2j * np.pi * rng.random(PATTERNS))
        drawn[rows.get(str(live), -1)] += currents
        drawn[rows.get(str(back), -1)] -= currents
    y_siemens = sparse.csc_array(engine.YMatrix.getYsparse(), shape=(len(rows), len(rows)))
    return rows, np.pad(splu(y_siemens).solve(drawn[:-1]), ((0, 1), (0, 0)))


def _with_neutral(bundle: Bundle, wiring: Wiring, rows: dict[str, int], volts: np.ndarray) -> Bundle:
    buses = bundle.near[0].bus, bundle.far[0].bus
    parts = [part for part in wiring.links[buses[1]] if buses[0] in part.buses]
    if any(part.kind in WOUND for part in parts) or any(len(wiring.legs[node]) > 1 for node in bundle.far):
        return bundle
    # The neutral may be a line of its own.
    parts = [p for p in parts if p in bundle.elements or not any(wiring.nodes_at(p, end) for end in (0, 1))]
    conductors = list(dict.fromkeys(c for part in parts for row in part.conductors for c in row if c.number))
    near, far = (wiring.neutrals.get(bus) for bus in buses)
    if (neutral := far if far in conductors else near) not in conductors:
        return bundle
    y_siemens, v = assembled(parts, conductors, wiring), volts[[rows[str(c)] for c in conductors]]
    legs = [leg for node in bundle.far for leg in wiring.legs[node]]
    phases, n = [conductors.index(leg) for leg in legs], conductors.index(neutral)
    induced = -np.linalg.solve(y_siemens[np.ix_(phases, phases)], y_siemens[phases, n]) * (1 if neutral == far else -1)
    g = induced - (neutral.bus in wiring.references)
    currents, drops = g @ y_siemens[phases] @ v, volts[rows.get(str(far), -1)] - volts[rows.get(str(near), -1)]
    c_ohm = np.vdot(currents, drops) / (np.vdot(currents, currents) + 1e-300)
    # Where the neutral mostly carries other customers' current, the fit is chance.
    most_ohm = 1 / abs(y_siemens[n, n] + y_siemens[n, phases] @ induced * (1 if neutral == far else -1))
    c_ohm = complex(max(c_ohm.real, 0), c_ohm.imag) * min(1, most_ohm / (abs(c_ohm) + 1e-300))
    g_pu = g / [leg_volts(wiring, leg) for leg in legs]
    return replace(bundle, z_pu=bundle.z_pu + BASE_VA * c_ohm * np.outer(g_pu, g_pu))
