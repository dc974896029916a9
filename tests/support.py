"""What several test modules share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gridse import Estimator, Settings, simulate, train
from gridse.evaluation.corruption import drop_readings, spoil
from gridse.evaluation.scores import Voltages, score
from gridse.simulation.simulate import Simulation
from gridse.tables.schema import Limits

QUICK = Settings(steps=60)


@dataclass
class World:
    history: Simulation
    estimator: Estimator

    @classmethod
    def of(cls, feeder, scenario, **options):
        history = simulate(feeder, scenario)
        return cls(
            history, train(history.read(scenario.meters), history.feeder.source_buses, settings=QUICK, **options)
        )

    @cached_property
    def held_out(self):
        return self.history.rows(self.estimator.held_out(self.history.exact.timestamps))

    @cached_property
    def pv3(self):
        scenario = replace(self.history.scenario, pv_scale=3)
        return simulate(self.history.feeder, scenario, only=self.estimator.held_out)


def scored(estimator, simulation, readings, method="refined"):
    outcome = estimator.assess(readings, method)
    record = score(Voltages.of(outcome.estimate), Voltages.read(simulation.exact, estimator.nodes), Limits())
    return record | {"status": outcome.estimate.status, "rejected": outcome.rejected}


def column(snapshots, quantity, bus):
    return next(i for i, c in enumerate(snapshots.channels) if (c.quantity, c.bus) == (quantity, bus))


def changed(snapshots, quantity, bus, change, rows=slice(None)):
    values, index = snapshots.values.copy(), column(snapshots, quantity, bus)
    values[rows, index] = change(values[rows, index])
    return replace(snapshots, values=values)


def assert_honest(record, low=0.9, high=0.99):
    assert low <= record["vm_coverage"] <= high, record["vm_coverage"]
    assert low <= record["va_coverage"] <= high, record["va_coverage"]


def phasors(table):
    return (table.vm_pu * np.exp(1j * np.radians(table.va_degree))).to_numpy()


def faulty_arrays(world, meters="smart", count=300):
    """Readings at 3x PV and their deviations, with some gaps and gross errors."""
    rng, readings = np.random.default_rng(0), world.pv3.rows(slice(-count, None)).read(meters)
    share = max(0.001, 3 / readings.values.size)
    known = drop_readings(spoil(readings, rng.random(readings.values.shape) < share), 2 * share, rng)
    known = known.select(world.estimator.channels)
    return known.values, known.stds


def assert_alike(tuned, reference):
    same = tuned.status == reference.status
    assert same.mean() > 0.995
    assert Voltages.of(tuned).distance_pu(Voltages.of(reference))[same].max() < 2e-5
    for name in ("vm_pu_std", "va_degree_std", "p_mw", "q_mvar", "p_mw_std", "q_mvar_std", "redundancy", "set_aside"):
        found, expected = (getattr(one, name)[same] for one in (tuned, reference))
        np.testing.assert_allclose(found, expected, rtol=0.02, atol=np.degrees(1e-5) if "degree" in name else 1e-5)
    # Far off, the loads as read have no power flow to measure from, and each solver gives up somewhere else.
    np.testing.assert_allclose(*(one.residual[same].clip(max=0.1) for one in (tuned, reference)), rtol=0.02, atol=1e-5)
