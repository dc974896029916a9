"""Move each meter, lateral and service to the node whose voltage it follows, if the history singles that out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import orth
from scipy.optimize import linear_sum_assignment

from gridse.learn.circuit.parts import Movable, Parts
from gridse.learn.circuit.placement import Placement
from gridse.learn.start.readings import Readings
from gridse.learn.twin import CHUNK_CELLS
from gridse.model.arrays import row_chunks
from gridse.model.problem import Problem, State
from gridse.model.remainder import Remainder
from gridse.network.tree_builder import grouped
from gridse.solve.solver import Solver, is_settled
from gridse.tables.schema import Node

# In chi-square: five deviations, since there are thousands of places to try.
MARGIN = 25.0
# Of a load's own variance. It is as good as none, and keeps the factors' estimate regular.
STILL_SHARE = 1e-3
# More snapshots would add little, and take memory.
MOST_SNAPSHOTS, PARTS_AT_ONCE = 4000, 256
# An angle is within this of the twin's, however wrong its lines are, so one reading of it settles a phase.
ANGLE_STD_RAD = 0.1


class Followed:
    """The twin's magnitudes and the meters' readings, about their means. Arrays are (snapshots, nodes)."""

    def __init__(self, problem: Problem, readings: Readings, has_capacitor: np.ndarray) -> None:
        """A twin errs with the level of load and as its capacitors switch, so all that follows those is left out.

        Only the source and the taps follow the voltmeters. A load or a capacitor that did so on one phase would carry a
        meter's own misfit over to the twin, and the meter would then seem to follow whichever phase it is on.
        """
        rows = np.arange(len(readings.z))[:: 1 + len(readings.z) // MOST_SNAPSHOTS]
        z, std, sites = readings.z[rows], readings.std[rows], problem.grid.coupling.sites[: len(has_capacitor)]
        vm_pu = _estimated(problem, z, std, np.zeros_like(has_capacitor), State.vm_pu)
        levels = np.column_stack([np.ones(len(rows)), readings.factors[rows]])
        if has_capacitor.any():
            banks = (sites[:, None] == np.unique(sites[has_capacitor])) & has_capacitor[:, None]
            levels = np.hstack([levels, _estimated(problem, z, std, has_capacitor, State.q_mvar) @ banks])
        is_solved = np.isfinite(vm_pu.sum(axis=1) + levels.sum(axis=1))
        rows, vm_pu = rows[is_solved], vm_pu[is_solved]
        read_pu, read_rad = readings.voltages(readings.z[rows]).swapaxes(0, 1)
        self.is_read = ~np.isnan(read_pu).all(axis=0)
        self.angles = np.nansum(np.exp(1j * read_rad), axis=0)
        self.frames = problem.tree.base_pu[problem.node_points]
        basis = orth(levels[is_solved])
        series = vm_pu, np.nan_to_num(read_pu - vm_pu), readings.s_mva[rows]
        self.vm_pu, self.misses_pu, self.s_mva = (part - basis @ (basis.T @ part) for part in series)

    def misfits(self, parts: list[Movable], options: list[np.ndarray]) -> Iterator[np.ndarray]:
        """For each part, the sum of squares of its voltmeters if it hung from each of its options, at any impedance."""
        for first in range(0, len(parts), PARTS_AT_ONCE):
            some = slice(first, first + PARTS_AT_ONCE)
            nodes = np.unique(np.concatenate(options[some]))
            for row, own in zip(self._table(parts[some], nodes), options[some], strict=True):
                yield row[nodes.searchsorted(own)]

    def _table(self, parts: list[Movable], nodes: np.ndarray) -> np.ndarray:
        implied_pu, powers = np.zeros((len(parts), len(self.vm_pu))), np.zeros((len(parts), len(self.vm_pu), 2))
        for row, part in enumerate(parts):
            if len(read := part.nodes[self.is_read[part.nodes]]):
                implied_pu[row] = self.vm_pu[:, part.top] + self.misses_pu[:, read].mean(axis=1)
            powers[row] = self.s_mva[:, part.nodes].sum(axis=1)[:, None].view(float)
        own, sizes, _ = np.linalg.svd(powers, full_matrices=False)
        own = own.mT * (sizes > 1e-9 * sizes[:, :1])[..., None]
        implied_pu -= np.vecmat(np.matvec(own, implied_pu), own)
        there_pu = self.vm_pu[:, nodes]
        along = (own.reshape(-1, len(there_pu)) @ there_pu).reshape(len(parts), 2, len(nodes))
        squares = np.square(implied_pu).sum(axis=1, keepdims=True) + np.square(there_pu).sum(axis=0)
        squares = squares - 2 * implied_pu @ there_pu - np.square(along).sum(axis=1)
        return np.where(implied_pu.any(axis=1, keepdims=True), np.maximum(squares, 1e-18), 1.0)

    def costs(self, part: Movable, nodes: list[int], misfits: np.ndarray) -> np.ndarray:
        """Chi-square beyond the best of these nodes, by the part's own noise, and by its angles if it reads any."""
        turned = (self.angles[part.nodes] / self.frames[part.nodes]).sum() * self.frames[part.top]
        by_angle = np.square(np.angle(turned / self.frames[nodes]) / ANGLE_STD_RAD) if turned else 0
        return len(self.vm_pu) * (misfits / misfits.min() - 1) + by_angle


def _estimated(problem: Problem, z: np.ndarray, std: np.ndarray, is_free: np.ndarray, state: State) -> np.ndarray:
    """One of the states, if only the loads at some buses are free to follow the voltmeters."""
    own = problem.loads.own_covariance * np.where(is_free[problem.loads.buses], 1, STILL_SHARE)[:, None, None]
    # A voltmeter in doubt counts for less, but its node's estimate must not follow it.
    doubt, parts = np.zeros(len(problem.channels) + 1), []
    doubt[problem.voltage_columns] = problem.doubt[..., 0].clip(0) * np.square([1, np.degrees(1)])
    loads = replace(problem.loads, own_covariance=own)
    solver = Solver(replace(problem, loads=loads, remainder=Remainder(), doubt=0 * problem.doubt))
    for rows in row_chunks(len(z), len(problem.nodes), CHUNK_CELLS):
        some = np.where(problem.is_impossible(z[rows]), np.nan, z[rows])
        some[:, problem.voltage_columns[problem.voltage_columns[:, 1] >= 0, 1]] = np.nan
        found = solver(some, np.sqrt(np.square(std[rows]) + doubt[:-1]))
        parts.append(np.where(is_settled(found.figures)[:, None], found.states[state], np.nan))
    return np.vstack(parts)


def rephased(placement: Placement, followed: Followed) -> Placement:
    """With each single-phase meter and lateral on its best phase."""
    network, given_near = placement.network, placement.given_tree.ends(placement.given.grid)[0]
    sites = network.grid.coupling.sites
    meters = [Movable(-1, node, np.array([node])) for node in placement.seats.values()]
    laterals, at_site = Parts(network).laterals(), grouped(sites)
    parts = meters + laterals
    misfits = list(followed.misfits(parts, [np.array(at_site[sites[part.top]]) for part in parts]))

    def costs(row: int) -> np.ndarray:
        return followed.costs(parts[row], at_site[sites[parts[row].top]], misfits[row])

    rows, seats, hangs = (
        dict(zip(placement.seats, range(len(meters)), strict=True)),
        dict[Node, int](),
        dict(placement.hangs),
    )
    for places, at_bus in placement.metered_buses:
        table = [costs(rows[place]) - [MARGIN * placement.support(place, node) for node in at_bus] for place in places]
        seats |= {place: at_bus[best] for place, best in zip(places, linear_sum_assignment(table)[1], strict=True)}
    for row, lateral in enumerate(laterals, len(meters)):
        options = np.array(at_site[sites[lateral.top]])
        labels = Counter(
            placement.labels.get(network.nodes[node].bus) for node in lateral.nodes[followed.is_read[lateral.nodes]]
        )
        label = max(labels, key=labels.__getitem__, default=None)
        support = (options == given_near[lateral.branch]) + np.array(
            [network.nodes[node].phase == label for node in options]
        ) / 2
        # If both other phases fit alike, the lateral follows neither, and its own has something that the twin lacks.
        weighed = costs(row) - MARGIN * support
        is_singled_out = (weighed < weighed.min() + MARGIN / 2).sum() == 1
        hangs[lateral.branch] = int(options[weighed.argmin()]) if is_singled_out else lateral.top
    return replace(
        placement, seats=seats, hangs={branch: top for branch, top in hangs.items() if top != given_near[branch]}
    )


def rehung(placement: Placement, followed: Followed) -> Placement:
    """With customers on the transformer whose load they feel. At most one leaves or joins a transformer at a time."""
    network, given_near = placement.network, placement.given_tree.ends(placement.given.grid)[0]
    parts = Parts(network)
    services = parts.services(np.array(placement.layout.loads))
    secondaries = parts.secondaries(services)
    if not services or len(secondaries) < 2:
        return placement
    nodes = np.concatenate(list(secondaries.values()))
    homes = parts.transformers[[service.top for service in services]]
    mates, offers, count = Counter(homes.tolist()), [], len(followed.vm_pu)
    # One that clearly feels its own transformer's load need not be tried on all the others.
    ends = [np.array([service.top, parts.near[home]]) for service, home in zip(services, homes, strict=True)]
    below, above = np.transpose(list(followed.misfits(services, ends)))
    rows = np.flatnonzero(count * (above / below - 1) < MARGIN)
    for row, misfits in zip(rows, followed.misfits([services[row] for row in rows], [nodes] * len(rows)), strict=True):
        # One of two customers may be alone on its transformer, because the other does not belong there.
        service, alone = services[row], count * (above[row] / misfits.min() - 1) if mates[homes[row]] == 2 else np.inf
        costs = count * (misfits / misfits.min() - 1) - MARGIN * (nodes == given_near[service.branch])
        costs[~np.isclose(network.base_kv[nodes], network.base_kv[service.top], rtol=0.02)] = np.inf
        best = nodes[costs.argmin()]
        winding = parts.transformers[best]
        rival = min(costs[parts.transformers[nodes] != winding].min(), alone)
        if winding != homes[row] and (rival > costs.min() + MARGIN / 2 or best == given_near[service.branch]):
            offers.append((misfits[costs.argmin()], service.branch, int(best), {winding, homes[row]}))
    hangs, touched = dict(placement.hangs), set[int]()
    for _, branch, top, pair in sorted(offers, key=lambda offer: offer[:2]):
        if touched.isdisjoint(pair):
            hangs[branch], touched = top, touched | pair
    return replace(placement, hangs={branch: top for branch, top in hangs.items() if top != given_near[branch]})
