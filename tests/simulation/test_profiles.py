import numpy as np
import pandas as pd
import pytest

from gridse import Scenario
from gridse.simulation.operation import Ratings, operate
from gridse.simulation.profiles.weather import shipped_weather
from gridse.simulation.profiles.zones import zone_shape, zones


def statistics(load):
    by_hour, by_month = load.groupby(load.index.hour).mean(), load.groupby(load.index.month).mean()
    return {
        "load factor": load.mean() / load.max(),
        "hour": load.autocorr(1),
        "day": load.autocorr(24),
        "weekend": load[load.index.dayofweek > 4].mean() / load.mean(),
        "spread": load.std() / load.mean(),
    }, (by_hour, by_month)


@pytest.mark.parametrize("zone", list(zones()))
def test_a_generated_year_has_the_real_zones_statistics(zone, data_dir):
    real = pd.read_csv(data_dir / f"pjm/{zone}_hourly.csv", index_col=0, parse_dates=True).iloc[:, 0].sort_index()
    real.index -= pd.Timedelta(hours=1)
    hours = pd.date_range("2017", periods=8760, freq="h")
    shape = zone_shape(zone, hours, shipped_weather()[0].temp_air.to_numpy(), np.random.default_rng(0))
    (ours, our_shapes), (theirs, their_shapes) = statistics(pd.Series(shape, hours)), statistics(real["2017":"2017"])
    for name, room in {"load factor": 0.05, "hour": 0.005, "day": 0.07, "weekend": 0.02, "spread": 0.02}.items():
        assert ours[name] == pytest.approx(theirs[name], abs=room), name
    assert our_shapes[0].corr(their_shapes[0]) > 0.99
    assert our_shapes[1].corr(their_shapes[1]) > 0.8


@pytest.fixture(scope="module")
def ratings():
    return Ratings(
        np.full(50, 0.04 + 0.02j), np.zeros(0), np.zeros(0, dtype=bool), np.ones(1), [str(bus) for bus in range(50)]
    )


def test_customers_vary_about_as_real_smart_meters_do(ratings):
    load_mva = operate(ratings, Scenario()).load_mva
    p_mw = load_mva.real
    deviation = pd.DataFrame(np.log(p_mw / p_mw.mean(axis=1, keepdims=True)))
    assert np.median(np.corrcoef(p_mw.T)[np.triu_indices(50, 1)]) == pytest.approx(0.40, abs=0.12)
    assert np.median(p_mw.mean(axis=0) / p_mw.max(axis=0)) == pytest.approx(0.26, abs=0.07)
    assert deviation.std().median() == pytest.approx(0.36, abs=0.04)
    assert deviation.apply(pd.Series.autocorr).median() == pytest.approx(0.66, abs=0.04)
    assert np.log(load_mva.imag / p_mw).std() == pytest.approx(0.4, abs=0.05)


def test_pv_sits_at_four_in_ten_customers_and_follows_the_sun(ratings):
    operation = operate(ratings, Scenario())
    pv_mw = operation.pv_mw[:, operation.pv_mw.any(axis=0)]
    assert pv_mw.shape[1] == 20
    assert not pv_mw[operation.timestamps.hour < 4].any()
    assert 0.15 < pv_mw.sum(axis=1).mean() / (0.4 * 2.0) < 0.22
    assert 0.8 < np.corrcoef(pv_mw.T)[0, 1] < 0.999
    assert operation.source_vm_pu.std() == pytest.approx(0.005, rel=0.15)


def test_more_hours_and_other_scales_keep_the_same_history(ratings):
    short, long = (
        operate(ratings, Scenario(hours=100)),
        operate(ratings, Scenario(hours=9000, pv_scale=3, load_scale=2)),
    )
    np.testing.assert_allclose(long.load_mva[:100], 2 * short.load_mva)
    np.testing.assert_allclose(long.pv_mw[:100], 3 * short.pv_mw)
