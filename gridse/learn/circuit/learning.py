"""The steps of correcting a circuit: move what is in the wrong place, fit the rest, and look for moves again."""

from dataclasses import replace
from typing import Any

import numpy as np

from gridse.device import CPU
from gridse.learn.circuit.expansion import Lengths, expanded
from gridse.learn.circuit.moves import Followed, rehung, rephased
from gridse.learn.circuit.parts import Parts
from gridse.learn.circuit.placement import Placement
from gridse.learn.circuit.reduction import Reduction
from gridse.learn.circuit.terminals import with_terminals
from gridse.learn.fit.guess import Guess
from gridse.learn.metering import with_meters
from gridse.learn.start.first_twin import from_network, rough
from gridse.learn.start.readings import Readings
from gridse.learn.twin import Fit, Fitted
from gridse.model.problem import Problem
from gridse.network.phase_network import PhaseNetwork
from gridse.progress import log
from gridse.tables.snapshots import Snapshots

# Rounds of moves on the circuit as it came, which are quick, and fits, which are not. Each round finds far fewer.
MOST_ROUGH_ROUNDS, MOST_FITS = 6, 3
# About how wrong a circuit is before its fit: at a voltmeter, and between the phases of its source.
ROUGH_PU, ROUGH_UNBALANCE_PU = 0.004, 0.001
# Enough to show which meters there are.
ROUGH_SNAPSHOTS = 100


def fit_circuit(history: Snapshots, given: PhaseNetwork, fit: Fit) -> Fitted:
    """The twin has all the circuit's nodes. Its notes say what was changed."""
    placement = _roughly_placed(Placement.of(given, history.channels), history)
    for left in range(MOST_FITS)[::-1]:
        fitted, lengths = _fitted(placement, history, fit)
        if not left or (moved := _moved(placement, fitted.twin.problem, history)) is placement:
            break
        placement = moved
    labels, windings = given.grid.labels, Parts(placement.network).transformers
    fitted = with_meters(fitted, history.channels, [labels[winding] if winding >= 0 else None for winding in windings])
    notes = fitted.notes | {"calibration": _corrections(placement, fitted, lengths), "network": list(given.notes)}
    twin = with_terminals(fitted.twin, given.terminals) if given.terminals else fitted.twin
    doubt = twin.problem.doubt.copy()
    doubt[..., 0] += np.square(np.atleast_1d(given.mismatch_pu))[:, None]
    twin = replace(twin, problem=replace(twin.problem, doubt=doubt))
    return replace(fitted, twin=twin, notes=notes, switching=given.switching.among(twin.layout.nodes))


def _fitted(placement: Placement, history: Snapshots, fit: Fit) -> tuple[Fitted, Lengths]:
    layout, known = placement.layout, placement.layout.known(history)
    reduction = Reduction(placement.network, layout, ~np.isnan(known.values).all(axis=0))
    log.info("Fitting %d of the circuit's %d nodes", len(reduction.buses), len(layout.nodes))
    z, std = (part.take(reduction.columns, axis=1) for part in (known.values, known.stds))
    del known  # which takes a gigabyte for a town
    fitted = fit(reduction.layout, reduction.network, z, std, None)
    lengths, known = Lengths.of(reduction, fitted), layout.known(history)
    return expanded(reduction, fitted, lengths, known.values, known.stds), lengths


def _roughly_placed(placement: Placement, history: Snapshots) -> Placement:
    for _ in range(MOST_ROUGH_ROUNDS):
        if (moved := _moved(placement, None, history)) is placement:
            break
        placement = moved
    return placement


def _moved(placement: Placement, problem: Problem | None, history: Snapshots) -> Placement:
    """Itself, if nothing moves. Phases come first, since a customer on the wrong one fits no transformer."""
    known = placement.layout.known(history)
    readings = Readings.screened(placement.layout, known.values, known.stds)
    followed = Followed(problem or _rough(readings, placement.network), readings, placement.network.capacitor_mvar > 0)
    for move in (rephased, rehung):
        moved = move(placement, followed)
        if changes := len(moved.seats.items() - placement.seats.items()) + len(
            moved.hangs.items() ^ placement.hangs.items()
        ):
            log.info("Meters, laterals or services moved: %d", changes)
            return moved
    return placement


def _rough(readings: Readings, network: PhaseNetwork) -> Problem:
    """The circuit as it came, free to follow the voltmeters wherever it has a regulator or a capacitor."""
    rows = slice(None, None, len(readings.z) // ROUGH_SNAPSHOTS | 1)
    priors = from_network(replace(readings, z=readings.z[rows], std=readings.std[rows]), network, CPU)
    problem = rough(Guess.first(priors).problem(priors), ROUGH_PU)
    problem.doubt[network.grid.sources] = 0
    return replace(problem, unbalance_variance=ROUGH_UNBALANCE_PU**2)


def _corrections(placement: Placement, fitted: Fitted, lengths: Lengths) -> dict[str, Any]:
    """By the names of the circuit as it came."""
    given, problem = placement.given, fitted.twin.problem
    found = problem.grid
    labels, nodes = given.grid.labels, given.nodes
    lines = {labels[branch]: branch for branch in given.lines[::-1]}
    lines = dict(sorted(lines.items(), key=lambda item: item[1]))
    ratios: dict[str, list[float]] = {}
    for winding in given.transformers:
        ratios.setdefault(labels[winding], []).append(
            abs(found.branches.turns[winding] / given.grid.branches.turns[winding])
            if fitted.has_other_ratio[winding]
            else 1.0
        )
    switching = problem.loads.buses[len(placement.layout.loads) :]
    switching = switching[given.capacitor_mvar[switching] > 0]
    more_mvar = (found.shunt_pu - given.grid.shunt_pu).imag * fitted.has_other_capacitor
    return {
        "line": list(lines),
        "length_factor": lengths.factors[list(lines.values())].tolist(),
        "length_factor_std": lengths.stds[list(lines.values())].tolist(),
        "ratios": {label: factor for label, some in ratios.items() if (factor := round(float(np.mean(some)), 12)) != 1},
        "rehung": {labels[branch]: list(nodes[top]) for branch, top in sorted(placement.hangs.items())},
        "loads": [[*nodes[node], nodes[other].phase] for node, other in placement.moved_loads.items()],
        "capacitors": [
            [*nodes[node], float(more_mvar[node])] for node in np.flatnonzero(given.capacitor_mvar * more_mvar)
        ],
        "moving": list(
            dict.fromkeys(
                [
                    *(labels[winding] for winding in np.flatnonzero(found.tap_std)),
                    *(nodes[node].bus for node in switching),
                ]
            )
        ),
    }
