"""Move each meter, lateral and service to the node whose voltage it follows, if the history singles that out."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from gridse.learn.circuit.parts import Movable, Parts
from gridse.learn.circuit.placement import Placement
from gridse.learn.start.readings import Readings
from gridse.learn.twin import CHUNK_CELLS
from gridse.model.problem import Problem, State
from gridse.model.tensors import row_chunks
from gridse.network.tree_builder import grouped
from gridse.solve.solver import Solver, is_settled
from gridse.tables.schema import Node

# In chi-square: five deviations, since there are thousands of places to try.
MARGIN = 25.0
# More snapshots would add little, and take memory.
MOST_SNAPSHOTS = 4000
# An angle is within this of the twin's, however wrong its lines are, so one reading of it settles a phase.
ANGLE_STD_RAD = 0.1


class Followed:
    """The twin's magnitudes and the meters' readings, about their means. Arrays are (snapshots, nodes)."""

    def __init__(self, problem: Problem, readings: Readings, *, is_rough: bool) -> None:
        """A rough twin errs with the level of load, so all that follows the loads' common factors is left out."""
        rows = np.arange(len(readings.z))[:: 1 + len(readings.z) // MOST_SNAPSHOTS]
        # A voltmeter in doubt counts for less, but its node's estimate must not follow it.
        doubt = np.zeros(len(problem.channels) + 1)
        doubt[problem.voltage_columns] = problem.doubt[..., 0].clip(0) * np.square([1, np.degrees(1)])
        solver, parts = Solver(replace(problem, doubt=0 * problem.doubt)), []
        for some in row_chunks(len(rows), len(problem.nodes), CHUNK_CELLS):
            z = np.where(problem.is_impossible(readings.z[rows[some]]), np.nan, readings.z[rows[some]])
            z[:, problem.voltage_columns[:, 1]] = np.nan
            found = solver(z, np.sqrt(np.square(readings.std[rows[some]]) + doubt[:-1]))
            parts.append(np.where(is_settled(found.figures)[:, None], found.states[State.vm_pu], np.nan))
        vm_pu = np.vstack(parts)
        rows, vm_pu = rows[is_solved := ~np.isnan(vm_pu).any(axis=1)], vm_pu[is_solved]
        read_pu, read_rad = readings.voltages(readings.z[rows]).swapaxes(0, 1)
        self.is_read = ~np.isnan(read_pu).all(axis=0)
        self.angles = np.nansum(np.exp(1j * read_rad), axis=0)
        self.frames = problem.tree.base_pu[problem.node_points]
        basis = np.linalg.qr(np.column_stack([np.ones(len(rows)), readings.factors[rows, : None if is_rough else 0]]))[
            0
        ]
        series = vm_pu, np.nan_to_num(read_pu - vm_pu), readings.s_mva[rows]
        self.vm_pu, self.misses_pu, self.s_mva = (part - basis @ (basis.T @ part) for part in series)

    def misfits(self, parts: list[Movable], nodes: np.ndarray) -> np.ndarray:
        """The sum of squares of each part's voltmeters if it hung from each node, at any impedance; (parts, nodes)."""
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


def rephased(placement: Placement, followed: Followed) -> Placement:
    """With each single-phase meter and lateral on its best phase."""
    network, given_near = placement.network, placement.given_tree.ends(placement.given.grid)[0]
    sites = network.grid.coupling.sites
    meters = [Movable(-1, node, np.array([node])) for node in placement.seats.values()]
    laterals, at_site = Parts(network).laterals(), grouped(sites)
    nodes = np.flatnonzero(np.isin(sites, sites[[part.top for part in meters + laterals]]))
    if not len(nodes):
        return placement
    misfits = followed.misfits(meters + laterals, nodes)

    def costs(row: int) -> np.ndarray:
        part = (meters + laterals)[row]
        return followed.costs(part, options := at_site[sites[part.top]], misfits[row, nodes.searchsorted(options)])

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
        hangs[lateral.branch] = int(options[(costs(row) - MARGIN * support).argmin()])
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
    candidates = np.append(nodes, parts.near[homes])
    misfits, mates, offers = followed.misfits(services, candidates), Counter(homes.tolist()), []
    for row, service in enumerate(services):
        costs = len(followed.vm_pu) * (misfits[row] / misfits[row, : len(nodes)].min() - 1)
        # One of two customers may be alone on its transformer, because the other does not belong there.
        alone = costs[len(nodes) + row] if mates[homes[row]] == 2 else np.inf
        costs = costs[: len(nodes)] - MARGIN * (nodes == given_near[service.branch])
        costs[~np.isclose(network.base_kv[nodes], network.base_kv[service.top], rtol=0.02)] = np.inf
        best = nodes[costs.argmin()]
        winding = parts.transformers[best]
        rival = min(costs[parts.transformers[nodes] != winding].min(), alone)
        if winding != homes[row] and (rival > costs.min() + MARGIN / 2 or best == given_near[service.branch]):
            offers.append((misfits[row, costs.argmin()], service.branch, int(best), {winding, homes[row]}))
    hangs, touched = dict(placement.hangs), set[int]()
    for _, branch, top, pair in sorted(offers, key=lambda offer: offer[:2]):
        if touched.isdisjoint(pair):
            hangs[branch], touched = top, touched | pair
    return replace(placement, hangs={branch: top for branch, top in hangs.items() if top != given_near[branch]})
