import numpy as np
import pandapower as pp
import pytest

from gridse.network.calibrated import calibrated_feeder, wrong_lines
from gridse.network.feeder import Feeder


@pytest.fixture
def feeder():
    net = pp.create_empty_network()
    buses = pp.create_buses(net, 5, 20)
    pp.create_ext_grid(net, buses[0])
    for end, (name, r_ohm) in enumerate({"gone": 0.3, "lossless": 0.0, "exact": 0.3, "unsure": 0.3}.items(), 1):
        pp.create_line_from_parameters(net, buses[end - 1], buses[end], 1, r_ohm, 0.4, 0, 0.3, name)
    pp.create_load(net, buses[-1], 1, 0.3)
    return Feeder.from_net(net, "chain")


def test_factors_and_deviations_of_zero_give_a_finite_table_and_a_network_that_solves(feeder, tmp_path):
    corrections = {
        "line": ["gone", "lossless", "exact", "unsure"],
        "r_factor": [0.0, 0.0, 1.0, 0.0],
        "r_factor_std": [0.0, 0.0, 0.0, 2.0],
        "x_factor": [0.0, 1.0, 1.0, 0.0],
        "x_factor_std": [0.1, 0.0, 0.0, 2.0],
        "ratio_factor": [],
    }
    lines = wrong_lines(feeder, corrections)
    assert lines.line.tolist() == ["gone"] and np.isfinite(lines.select_dtypes("number")).all(axis=None)
    pp.to_json(calibrated_feeder(feeder, corrections).net, tmp_path / "net.json")
    net = pp.from_json(tmp_path / "net.json")
    pp.runpp(net, numba=False)
    assert net.line.x_ohm_per_km[0] == pytest.approx(lines.x_ohm[0]) and lines.x_ohm[0] < 0.005
