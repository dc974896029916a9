"""The twin of a format 1 file, worked out from its stored tensors alone, so that it outlives the dense code.

It is `V = W V_source - Z conj(S/V)`. Its *drive* is the sources' magnitudes, then the real and then the imaginary
parts of the loads' currents. Its inputs and outputs are those of `Layout`, with angles in radians from `frame_rad`.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gridse.storage.schema import Arrays

# Each step shrinks the error by about the feeder's voltage drop, so only a draw near collapse needs this many.
MOST_STEPS, TOLERANCE_PU = 100, 1e-10
# What format 1 gave a voltage that its history said nothing of.
BLIND_STD_PU = 0.03
# The mean of this many squares of many terms is within a few percent.
SAMPLE = 50


class Growth(IntEnum):
    """The rows of `error.own_variance`. The first three grow with `error.leverage`."""

    magnitude = 0
    angle = 1
    flow = 2
    unexplained = 3
    none = 4


@dataclass(frozen=True)
class Draws:
    """Snapshots that the stored twin solves."""

    x: np.ndarray
    drive: np.ndarray
    outputs: np.ndarray


def solved_draws(arrays: Arrays, source_buses: np.ndarray, count: int, rng: np.random.Generator) -> Draws:
    """Draws from the stored load prior, less those without a solution. An input that was never read stays put."""
    root = np.linalg.cholesky(np.linalg.inv(arrays["prior.precision"]))
    x = arrays["prior.mean"] + rng.standard_normal((count, len(root))) @ root.T * arrays["prior.is_read"]
    loads, response = arrays["twin.loads"], arrays["twin.response"] @ [1, 1j]
    source_pu, p_mw, q_mvar = np.split(x, [-2 * len(loads), -len(loads)], axis=1)
    source_pu -= _unseen_unbalance(source_pu, source_buses, response[loads])
    phasors, v_pu = np.hstack([source_pu, 0j * p_mw]), np.zeros_like(p_mw)
    with np.errstate(all="ignore"):  # draws beyond the point of collapse
        for _ in range(MOST_STEPS):
            before_pu, v_pu = v_pu, phasors @ response[loads].T
            phasors[:, -len(loads) :] = ((p_mw + 1j * q_mvar) / v_pu).conj()
            if (is_solved := np.abs(v_pu - before_pu).max(axis=1) < TOLERANCE_PU).all():
                break
    phasors = phasors[is_solved]
    v_pu, i_pu = phasors @ response.T, phasors @ (arrays["twin.flow_response"] @ [1, 1j]).T
    s_mva, i_ka = v_pu[:, arrays["twin.flow_nodes"]] * i_pu.conj(), np.abs(i_pu) * arrays["twin.flow_ka_per_pu"]
    return Draws(
        x=x[is_solved],
        drive=np.hstack([phasors.real, phasors.imag[:, -len(loads) :]]),
        outputs=np.hstack([np.abs(v_pu), np.angle(v_pu), s_mva.real, s_mva.imag, i_ka]),
    )


def _unseen_unbalance(source_pu: np.ndarray, buses: np.ndarray, response: np.ndarray) -> np.ndarray:
    """The prior let a source's phases move apart. If they never did, each load follows all three alike."""
    is_same = buses[:, None] == buses
    apart = np.eye(len(buses)) - is_same / is_same.sum(axis=1)
    if not apart.any():
        return 0 * source_pu
    # A load that follows one phase alone gives 2/3.
    seen = min(1.0, 1.5 * float(np.median(np.abs(response[:, : len(buses)] @ apart).max(axis=1))))
    return (1 - seen**2) * (source_pu - source_pu.mean(axis=0)) @ apart


def unexplained_factors(arrays: Arrays) -> np.ndarray:
    """How the history's outputs moved together beyond the twin, as taps and unmetered loads make them."""
    return arrays["error.factors"][arrays["error.factor_growth"] == Growth.unexplained]


def steady_variance(arrays: Arrays) -> np.ndarray:
    """Of each output's own error, as far as that is the same under any load."""
    return arrays["error.own_variance"][Growth.unexplained :].sum(axis=0).clip(min=0)


def is_blind(arrays: Arrays) -> np.ndarray:
    """Which outputs the history said nothing of, as at a node that never had a voltmeter."""
    is_voltage = np.arange(arrays["error.factors"].shape[1]) < len(arrays["envelope.centre"])
    return is_voltage & (arrays["error.own_variance"][Growth.none] >= BLIND_STD_PU**2)


def impedance_covariance(arrays: Arrays, drive: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The error that the stored impedances give each output is linear in the drive.

    This is its covariance between one drive and some changes of it, shape (outputs, 1 + changes, 1 + changes).
    """
    drives = np.vstack([drive, changes])
    covariance = np.zeros((arrays["error.factors"].shape[1], len(drives), len(drives)))
    for growth in (Growth.magnitude, Growth.angle, Growth.flow):
        factors = arrays["error.factors"][arrays["error.factor_growth"] == growth]
        variance = arrays["error.own_variance"][growth] + np.square(factors).sum(axis=0)
        levers = drives @ arrays["error.leverage"][:, growth]
        covariance += variance[:, None, None] * (levers @ levers.T)
    # A load's own impedance errs at its node alone, as its current leaves the mean.
    swings = drives[:, -len(arrays["error.mean_current"]) :].copy()
    swings[0] -= arrays["error.mean_current"]
    swings = swings.reshape(len(drives), 2, -1).T
    local = arrays["error.local_variance"][:, None, None] * (swings.mT @ swings)
    covariance[arrays["error.local_columns"]] += np.tile(local, (2, 1, 1))
    return covariance


def added_variance(arrays: Arrays, changes: np.ndarray) -> np.ndarray:
    """What some changes of the drive add to that variance, on average."""
    some = changes[:SAMPLE]
    return np.diagonal(impedance_covariance(arrays, some[0], some), axis1=1, axis2=2)[:, 1:].mean(axis=1)


def estimate_variance(arrays: Arrays, x_variance: np.ndarray, y_variance: np.ndarray) -> np.ndarray:
    """Of each output's estimate if the twin were right, from readings with these variances."""
    ways = np.vstack([np.sqrt(x_variance)[:, None] * arrays["sensitivity.jacobian"], unexplained_factors(arrays)])
    information = np.eye(len(ways)) + ways / y_variance @ ways.T
    return (ways * np.linalg.solve(information, ways)).sum(axis=0)
