"""Plant several faults at once in a draw's later readings, and see which of them the audit names."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.estimator import Estimator
from gridse.evaluation.scores import Record
from gridse.simulation.faults import KINDS, MeterFault
from gridse.tables.snapshots import Snapshots

MOST_FAULTS = 5
# A fault is plain if it moves a voltmeter's miss by so many deviations of that miss's mean.
PLAIN_SIGMAS = 5.0
# The findings that are checked against their stated probability.
SURE_PROBABILITY = 0.9
# Each size is drawn evenly in its logarithm. A negative bypass is a meter that reads too much.
SIZES = {"voltage-bias": (0.0005, 0.03), "drift": (0.003, 0.06), "unmetered-load": (0.1, 1.0)}
# A crew does the same for each kind of a group.
GROUPS = {"drift": "voltage-bias", "power-bias": "unmetered-load", "dead": "unmetered-load"}


@dataclass(frozen=True)
class Trial:
    """Some faults, how far each moves a reading, and the findings table."""

    faults: list[MeterFault]
    sigmas: np.ndarray
    findings: pd.DataFrame

    @classmethod
    def of(cls, estimator: Estimator, sound: Snapshots, rng: np.random.Generator) -> "Trial":
        """The readings have no fault yet."""
        faults, readings = draw_faults(sound, estimator.layout.source_buses, rng), sound
        for fault in faults:
            readings = fault.spoil(readings, sound.timestamps[0])
        return cls(faults, shift_sigmas(estimator, sound, faults), estimator.audit(readings))

    def matches(self) -> np.ndarray:
        """Whether a row of the findings has a fault's bus and kind; shape (faults, rows)."""
        groups = self.findings["kind"].replace(GROUPS)
        return np.array(
            [
                self.findings["bus"].isin([fault.bus, fault.value]) & (groups == GROUPS.get(fault.kind, fault.kind))
                for fault in self.faults
            ]
        )

    def record(self) -> Record:
        """docs/commands.md explains each figure."""
        matches, is_plain = self.matches(), self.sigmas > PLAIN_SIGMAS
        # A gap of some days is a true finding that nobody planted.
        is_gap = (self.findings["kind"] == "dead") & ~matches.any(axis=0)
        is_sure = (self.findings["probability"] >= SURE_PROBABILITY) & ~is_gap
        return {
            "plain_faults": int(is_plain.sum()),
            "plain_faults_named": int(matches[is_plain].any(axis=1).sum()),
            "sure_findings": int(is_sure.sum()),
            "sure_findings_right": int(matches[:, is_sure].any(axis=0).sum()),
        }


def draw_faults(readings: Snapshots, source_buses: list[str], rng: np.random.Generator) -> list[MeterFault]:
    """Each at another customer with a voltmeter. They begin in the first half, and in half of the trials together."""
    buses = sorted({str(c.bus) for c in readings.channels if c.quantity == "vm_pu"} - set(source_buses))
    pairs = rng.permutation(buses)[: len(buses) // 2 * 2].reshape(-1, 2)[: rng.integers(1, MOST_FAULTS + 1)]
    hours = rng.integers(0, len(readings) // 2, rng.choice([1, len(pairs)]))
    faults = []
    for (bus, other), hour in zip(pairs.tolist(), np.resize(hours, len(pairs)).tolist(), strict=True):
        kind = str(rng.choice(list(KINDS)))
        value = {"swapped": other, "clock": "1"}.get(kind, "")
        if kind in SIZES:
            value = f"{rng.choice([-1, 1]) * np.exp(rng.uniform(*np.log(SIZES[kind]))):.5f}"
        faults.append(MeterFault(kind, bus, value, hour))
    return faults


def shift_sigmas(estimator: Estimator, sound: Snapshots, faults: list[MeterFault]) -> np.ndarray:
    """How far each fault alone moves the mean of what some voltmeter reads beyond what the powers predict."""
    sources, problem = estimator.layout.source_buses, estimator.twin.problem
    inputs = [c for c in sound.channels if c.bus is not None and (c.quantity == "vm_pu") == (c.bus in sources)]

    def misses_pu(readings: Snapshots) -> np.ndarray:
        known = estimator.layout.known(estimator.layout.wiring.by_node(readings))
        read_pu = np.pad(known.values, ((0, 0), (0, 1)), constant_values=np.nan)[:, problem.voltage_columns[:, 0]]
        return read_pu - estimator.assess(readings.select(inputs)).estimate.vm_pu

    usual_pu, sigmas = misses_pu(sound), []
    for fault in faults:
        moved_pu = np.ma.masked_invalid(misses_pu(fault.spoil(sound, sound.timestamps[0])) - usual_pu)
        stds_pu = np.ma.masked_equal(problem.node_meters.noise_pu, 0) / np.sqrt(moved_pu.count(axis=0).clip(1))
        sigmas.append(np.abs(moved_pu.mean(axis=0) / stds_pu).filled(0).max())
    return np.array(sigmas)
