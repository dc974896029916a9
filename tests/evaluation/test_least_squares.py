import numpy as np
import pandapower.networks
import pytest
from support import changed

from gridse import Scenario, simulate
from gridse.evaluation.least_squares.balanced import LeastSquares
from gridse.evaluation.least_squares.pandapower_estimator import measured_net, pandapower_voltages
from gridse.evaluation.panel import wrong_network
from gridse.evaluation.scores import Voltages, rms


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["bus8", "ieee123"])
def test_it_agrees_with_pandapowers_estimator(name):
    simulation = simulate(name, Scenario(hours=3))
    feeder, readings = simulation.feeder, simulation.read("smart")
    classical = LeastSquares(feeder, feeder.network.nodes)
    model, update = classical.prepare(readings)
    ours = classical.voltages(model, classical.solve(model, update, method="newton_raphson"))
    # The default method weighs P and Q alike, so it lands a fraction of the noise away.
    assert classical(readings).distance_pu(ours).max() < 4e-4
    for row in range(3):
        theirs = pandapower_voltages(measured_net(feeder, readings, row), feeder)
        assert Voltages(ours.vm_pu[row], ours.va_degree[row]).distance_pu(theirs).max() < 1e-4


@pytest.mark.parametrize("meters", ["injections", "smart", "phasor"])
def test_exact_readings_give_the_truth_through_phase_shifts(meters):
    simulation = simulate(pandapower.networks.create_cigre_network_mv(), Scenario(hours=5, noise=0))
    nodes = simulation.feeder.network.nodes
    found = LeastSquares(simulation.feeder, nodes)(simulation.read(meters))
    assert found.distance_pu(Voltages.read(simulation.exact, nodes)).max() < 1e-5


def test_an_absent_reading_is_not_the_last_one_and_a_failure_is_not_zero(short_bus8):
    simulation = short_bus8.rows(slice(3))
    nodes, exact = simulation.feeder.network.nodes, simulation.read("smart", noise=0)
    readings = changed(exact, "p_mw", "5", lambda p: np.nan, rows=1)
    readings.values[2] = np.nan
    distance = LeastSquares(simulation.feeder, nodes)(readings).distance_pu(Voltages.read(simulation.exact, nodes))
    assert distance[:2].max() < 1e-5
    assert np.isnan(distance[2]).all()


def test_the_wrong_network_is_off_by_up_to_30_percent_and_it_shows(short_bus8):
    feeder = short_bus8.feeder
    wrong = wrong_network(feeder)
    assert 0.2 < np.abs(wrong.net.line.x_ohm_per_km / feeder.net.line.x_ohm_per_km - 1).max() <= 0.3
    found = LeastSquares(wrong, feeder.network.nodes)(short_bus8.read("smart"))
    assert rms(found.distance_pu(Voltages.read(short_bus8.exact, feeder.network.nodes))) > 2e-3
