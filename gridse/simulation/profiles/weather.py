"""The weather year, and slowly wandering noise."""

import tomllib
from functools import cache
from importlib.resources import as_file, files
from typing import Any

import numpy as np
import pandas as pd
import pvlib
from scipy.signal import lfilter

YEAR = 2017
HOURS_PER_YEAR = 8760


@cache
def parameters() -> dict[str, Any]:
    """The contents of load_profiles/customers.toml."""
    return tomllib.loads(files("gridse.load_profiles").joinpath("customers.toml").read_text(encoding="utf-8"))


@cache
def shipped_weather() -> tuple[pd.DataFrame, dict[str, Any]]:
    """The typical year that pvlib ships (Greensboro, North Carolina), and its site. Rows are hours, by their end."""
    with as_file(files("pvlib") / "data" / "723170TYA.CSV") as path:
        return pvlib.iotools.read_tmy3(path, coerce_year=YEAR)


def wander(rng: np.random.Generator, hours: int, count: int, memory: float) -> np.ndarray:
    """Independent standard normal series with this autocorrelation at one hour, shape (hours, count).

    More hours extend the same series.
    """
    shocks = rng.standard_normal((hours, count))
    shocks[1:] *= np.sqrt(1 - memory**2)
    return lfilter([1.0], [1.0, -memory], shocks, axis=0)


def lognormal(normal: np.ndarray, spread: float | np.ndarray) -> np.ndarray:
    """Factors with a mean of one, from standard normal draws."""
    return np.exp(spread * normal - np.square(spread) / 2)


def hour_of_year(timestamps: pd.DatetimeIndex) -> np.ndarray:
    """The row of a weather year for each timestamp."""
    return ((timestamps.dayofyear.to_numpy() - 1) * 24 + timestamps.hour.to_numpy()) % HOURS_PER_YEAR
