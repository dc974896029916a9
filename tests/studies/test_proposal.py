from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import changed

from gridse import Estimator, InputError, Plant, propose
from gridse.evaluation.proposals import check_proposals
from gridse.evaluation.scores import Voltages
from gridse.studies.change import Response
from gridse.tables.schema import Limits, Status


def test_proposals_hold_in_pandapower_and_cost_little_more_than_the_least(ieee123):
    highest_pu = Voltages.read(ieee123.pv3.exact, ieee123.estimator.nodes).vm_pu.max(axis=1)
    checked = pd.DataFrame(
        check_proposals(ieee123.estimator, ieee123.pv3.rows(highest_pu.argsort()[-80::10]), Limits())
    )
    assert checked.has_solution.sum() >= 4
    assert checked.held[checked.promised].all() and checked.held[checked.has_solution].mean() >= 0.8
    solved = checked[checked.promised]
    assert solved.least_cost.sum() < solved.cost.sum() < 1.5 * solved.least_cost.sum()


def test_it_does_nothing_needless_uses_reactive_power_first_and_owns_up(bus8):
    estimator, snapshot = bus8.estimator, bus8.held_out.read("smart").rows(slice(1))
    table, plants = snapshot.to_table(), {"8": Plant(0.1, 1.0), 7: Plant(0.2)}
    idle = propose(estimator, table, plants, vm_min_pu=0.5, vm_max_pu=1.5)
    assert idle.holds and not idle.actions[["curtail_mw", "absorb_mvar"]].any(axis=None)
    assert idle.actions.bus.tolist() == ["8", "7"]

    low_pu = idle.voltages.vm_pu.min()
    raised = propose(estimator, table, plants, vm_min_pu=low_pu, vm_max_pu=1.5)
    assert raised.holds and raised.actions.absorb_mvar[0] < 0 and not raised.actions.curtail_mw.any()
    assert (raised.voltages.vm_pu - 3 * raised.voltages.vm_pu_std).min() == pytest.approx(low_pu, abs=3e-5)
    assert not propose(estimator, table, plants, vm_min_pu=0.5, vm_max_pu=0.9).holds

    for bus in "2345":
        snapshot = changed(snapshot, "vm_pu", bus, lambda vm_pu: vm_pu + 0.03)
    doubted = propose(estimator, snapshot, plants, vm_min_pu=0.1, vm_max_pu=1.9, sigmas=0)
    assert doubted.status == Status.suspect and not doubted.holds


def test_faults_are_named(bus8):
    readings = bus8.held_out.read("smart")
    for rows, plants, cause in (
        (2, {"8": Plant(1)}, "one instant"),
        (1, {"9": Plant(1)}, "at 9"),
        (1, {}, "at least one"),
    ):
        with pytest.raises(InputError, match=cause):
            propose(bus8.estimator, readings.rows(slice(rows)), plants)
    with pytest.raises(InputError, match="not negative"):
        Plant(float("nan"))


def test_a_node_that_the_twin_fits_badly_is_in_doubt_when_its_own_load_changes(ieee123):
    twin = ieee123.estimator.twin
    node, meters = twin.layout.loads[40], twin.problem.node_meters
    noise_pu = np.where(np.arange(len(meters.noise_pu)) == node, 0.05, meters.noise_pu)
    problem = replace(twin.problem, node_meters=replace(meters, noise_pu=noise_pu))
    worse = Estimator(replace(ieee123.estimator.learned, model=replace(twin, problem=problem)))
    change, states = 0.1 * np.eye(len(twin.prior.mean))[[41, 42]], np.ones((8, 2, len(twin.layout.nodes)))
    before, after = (
        Response(one).variance(change, states, 0 * states[:2])[0, :, node] for one in (ieee123.estimator, worse)
    )
    assert after[0] > 10 * before[0] and after[1] == pytest.approx(before[1], rel=0.1)
