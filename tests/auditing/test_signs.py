"""Which exporting meters are worth a fit with their sign turned round."""

import numpy as np
import pandas as pd
import pytest

from gridse.auditing.signs import sign_suspects
from gridse.tables.readings import parse_readings
from gridse.tables.snapshots import Snapshots

TIMES = pd.date_range("2026-05-01", periods=60 * 24, freq="h", tz="UTC")
RNG = np.random.default_rng(0)
HOMES_MW = 4e-4 * (1.3 + np.cos((TIMES.hour.to_numpy() - 19) * np.pi / 12)) * RNG.lognormal(0, 0.5, (12, len(TIMES)))
SUN = np.maximum(np.cos((TIMES.hour.to_numpy() - 12) * np.pi / 15), 0)


def suspects(p_mw):
    meters = {"head": -HOMES_MW.sum(axis=0), "own": p_mw} | {f"home {n}": one for n, one in enumerate(HOMES_MW[1:])}
    table = pd.concat(pd.DataFrame({"timestamp": TIMES, "bus": bus, "p_mw": one}) for bus, one in meters.items())
    return sign_suspects(Snapshots.of(parse_readings(table)[0]), ["head"])


@pytest.mark.parametrize("rows", [slice(None), slice(500, None), slice(900), slice(300, 800)])
def test_a_home_that_exports_at_night_is_one_for_just_that_time(rows):
    signs = np.ones(len(TIMES))
    signs[rows] = -1
    (found,) = suspects(signs * HOMES_MW[0])
    assert found.where == "bus own" and (found.period.holds(TIMES) == (signs < 0)).all()


@pytest.mark.parametrize(
    "p_mw",
    [HOMES_MW[0] - 0.02 * SUN, -0.02 * SUN, -RNG.weibull(2, 60).repeat(24), np.full(len(TIMES), -1.0), 0 * SUN],
    ids=["roof", "solar farm", "wind", "hydro", "empty"],
)
def test_a_plant_is_none(p_mw):
    assert suspects(p_mw) == []
