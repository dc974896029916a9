"""The methods that are scored side by side."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import get_args

import numpy as np

from gridse.errors import missing_extra
from gridse.estimator import Branch, Estimator
from gridse.evaluation.findings import Detail, Findings
from gridse.evaluation.learned_baselines import train_baselines, twin_alone
from gridse.evaluation.scores import Voltages, score
from gridse.network.arrays import Network
from gridse.network.dss.circuit import Circuit
from gridse.network.feeder import Feeder
from gridse.network.phase_network import PhaseNetwork
from gridse.simulation.dss.wrong import wrong_circuit
from gridse.simulation.powerflow import node_rated_mva
from gridse.simulation.simulate import AnyFeeder
from gridse.tables.schema import POWERS, Channel, Status
from gridse.tables.snapshots import Snapshots

Panel = dict[str, Callable[[Snapshots], Voltages]]
WRONG_NETWORK_SPREAD = 0.3
# A circuit of more nodes is a utility's, with most of them between its meters.
LARGE_CIRCUIT_NODES = 1000
LARGE_FEEDER_NODES = 3000
# A planner's guess at a load without a meter, in shares of its rating.
PSEUDO_MEAN, PSEUDO_STD = 0.5, 0.25


def rivals(findings: Findings, history: Snapshots | None, feeder: AnyFeeder | None) -> Panel:
    """Every method but the refined estimate. The learned baselines need the history, and least squares a network."""
    estimator = findings.estimator
    panel: Panel = {
        "analytic": lambda readings: Voltages.of(estimator.assess(readings, "analytic").estimate),
        "twin": twin_alone(estimator),
    }
    if history is not None:
        baselines = train_baselines(estimator, history)
        panel |= baselines
        if not baselines:
            findings.notes.append("Regression, the MLP and the plain DipDNN are left out: the history is too short.")
    if feeder is not None and find_spec("power_grid_model") is None:
        findings.notes.append(missing_extra("classical", "Least squares is left out, since it") + ".")
    elif isinstance(feeder, Circuit):
        from gridse.evaluation.least_squares.three_phase import (
            PhaseLeastSquares,
            can_represent,  # an optional extra
        )

        if can_represent(feeder):
            panel["wls"] = PhaseLeastSquares(feeder, estimator.nodes)
        else:
            findings.notes.append("Least squares is left out: it takes only three-phase lines, buses and meters.")
    elif feeder is not None and not feeder.network.is_reciprocal:
        findings.notes.append("Least squares is left out: it cannot take an impedance that differs by direction.")
    elif feeder is not None:
        panel |= least_squares(estimator, feeder, history)
    return panel


def least_squares(estimator: Estimator, feeder: Feeder, history: Snapshots | None) -> Panel:
    """Least squares on the network as given, and on one whose line impedances are off by up to 30%."""
    from gridse.evaluation.least_squares.balanced import LeastSquares  # an optional extra

    pseudo = pseudo_readings(feeder, history)
    return {
        "wls": LeastSquares(feeder, estimator.nodes, pseudo),
        "wls-wrong-network": LeastSquares(wrong_network(feeder), estimator.nodes, pseudo),
    }


def pseudo_readings(feeder: Feeder, history: Snapshots | None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation [MVA] to assume for each node's consumption where it has no reading."""
    rated_mva = node_rated_mva(feeder)
    mean_mva, std_mva = PSEUDO_MEAN * rated_mva, PSEUDO_STD * np.abs(rated_mva) * (1 + 1j)
    if history is not None:
        p_mw, q_mvar = (
            history.select([Channel(name, node.bus) for node in feeder.network.nodes]).values for name in POWERS
        )
        metered = ~np.isnan(p_mw + q_mvar).all(axis=0)
        mean_mva[metered] = np.nanmean(p_mw[:, metered], axis=0) + 1j * np.nanmean(q_mvar[:, metered], axis=0)
        std_mva[metered] = np.nanstd(p_mw[:, metered], axis=0) + 1j * np.nanstd(q_mvar[:, metered], axis=0)
    return mean_mva, std_mva + 1e-5 * (1 + 1j)


def wrong_network(feeder: Feeder, seed: int = 0) -> Feeder:
    """The feeder with each line's impedance off by a uniform draw."""
    factors = 1 + WRONG_NETWORK_SPREAD * np.random.default_rng(seed).uniform(-1, 1, len(feeder.line_labels))
    return feeder.changed(factors, factors)


def is_large(feeder: AnyFeeder) -> bool:
    """Whether its every node is too many to learn from a year without a network."""
    return len(feeder.nodes) > (LARGE_CIRCUIT_NODES if isinstance(feeder, Circuit) else LARGE_FEEDER_NODES)


def rough_network(feeder: AnyFeeder) -> Network | PhaseNetwork | None:
    """What a simulated feeder is trained with: nothing, or a wrong network if it is large."""
    if not is_large(feeder):
        return None
    return (wrong_circuit(feeder, 0)[0] if isinstance(feeder, Circuit) else wrong_network(feeder)).network


def score_case(findings: Findings, panel: Panel, case: str, meters: str, readings: Snapshots, truth: Snapshots) -> None:
    """Score every method on one set of readings. A case's first set is the one that its report draws."""
    estimator, key = findings.estimator, {"case": case, "meters": meters}
    outcome, true = estimator.assess(readings), Voltages.read(truth, estimator.nodes)
    shares = {status.name: float(np.mean(outcome.estimate.status == status)) for status in Status}
    findings.scores.append(
        {**key, "method": "refined", **score(Voltages.of(outcome.estimate), true, findings.limits), "status": shares}
    )
    analytic = None
    for name, method in panel.items():
        found = method(readings)
        analytic = found if name == "analytic" else analytic
        findings.scores.append({**key, "method": name, **score(found, true, findings.limits)})
    findings.details.setdefault(case, Detail(meters, outcome, true, analytic=analytic))


def score_forward(findings: Findings, case: str, truth: Snapshots) -> None:
    """The relative error of the powers that each forward branch gives, from exact voltages."""
    estimator, layout = findings.estimator, findings.estimator.layout
    complete = truth.rows(~np.isnan(truth.select(layout.voltages).values).any(axis=1))
    true = complete.select(layout.inputs[len(layout.sources) :]).values
    if not np.nansum(np.abs(true)):
        return
    for branch in get_args(Branch):
        miss = estimator.forward_snapshots(complete, branch).values - true
        error = np.sqrt(np.nansum(np.square(miss)) / np.square(true[~np.isnan(miss)]).sum())
        findings.forward.append({"case": case, "branch": branch, "relative_error": float(error)})
