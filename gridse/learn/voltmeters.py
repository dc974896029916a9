"""What the fit cannot see of the voltmeters: the error that they all share, and the noise of a lone one."""

from dataclasses import replace

import numpy as np

from gridse.model.problem import Problem, State
from gridse.solve.solver import Solver

# Meters of one make and one calibration bench share some of their error. This is a guess, as a share of its spread.
BATCH_SHARE = 0.2
# A meter that rounds reads right in the mean, and one that truncates half a step low. The 95% bars reach that far.
STEP_SHARE = 1 / 3
# A step below this is far inside any meter's class.
LEAST_STEP_PU = 2e-4
# Of its stated deviation. A source that moves smoothly hides some of a lone voltmeter's noise.
LEAST_LONE_SHARE = 0.25


def with_lone_noise(problem: Problem, z: np.ndarray, std: np.ndarray) -> Problem:
    """Nothing checks a feeder's only voltmeter, but its noise undoes each step with the next, as no source does."""
    columns = problem.voltage_columns[:, 0]
    nodes = np.flatnonzero(~np.append(np.isnan(z).all(axis=0), True)[columns])
    if len(nodes) != 1 or nodes[0] in problem.grid.sources:
        return problem
    is_read = ~np.isnan(z[:, columns[nodes[0]]])
    free = replace(problem, source_variance=np.ones(len(problem.source_pu)))
    steps_pu = np.diff(Solver(free)(z[is_read], std[is_read]).states[State.vm_pu, :, problem.grid.sources[0]])
    assumed_pu, noise_pu = np.zeros((2, len(columns)))
    assumed_pu[nodes] = stated_pu = np.median(std[is_read, columns[nodes[0]]])
    shown_pu = np.sqrt(max(-np.nansum(steps_pu[1:] * steps_pu[:-1]) / max(len(steps_pu), 1), 0))
    noise_pu[nodes] = np.clip(shown_pu, LEAST_LONE_SHARE * stated_pu, stated_pu)
    return replace(problem, node_meters=replace(problem.node_meters, assumed_pu=assumed_pu, noise_pu=noise_pu))


def shared_variance(gain_std: float, vm_pu: np.ndarray) -> float:
    """Of what all voltmeters err by, beyond the mean of their independent gains. `vm_pu` has a column for each."""
    steps_pu = [step_pu(column) for column in vm_pu.T]
    return float((BATCH_SHARE * gain_std) ** 2 + (STEP_SHARE * np.mean(steps_pu or 0.0)) ** 2)


def step_pu(read_pu: np.ndarray) -> float:
    """The resolution of a voltmeter whose readings keep falling on the same few values, or else zero."""
    values = np.unique(read_pu := read_pu[~np.isnan(read_pu)])
    step = float(np.median(np.diff(values))) if 1 < len(values) <= len(read_pu) / 4 else 0.0
    return step * (step > LEAST_STEP_PU)
