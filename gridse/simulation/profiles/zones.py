"""Synthetic years in the style of PJM's load zones, and the fit of their parameters to real ones.

log(load) = the hour's level on that kind of day + cooling and heating by the weather + slow noise.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d

from gridse.simulation.profiles.weather import hour_of_year, shipped_weather, wander

COOLING_ABOVE_C = 17.0
HEATING_BELOW_C = 13.0
BUILDING_LAG_HOURS = 3
CLIMATE_WINDOW_DAYS = 29
NOISE_SPREAD = 0.02
NOISE_MEMORY = 0.97


@cache
def zones() -> dict[str, dict[str, Any]]:
    """The fitted parameters of each zone."""
    return json.loads(files("gridse.load_profiles").joinpath("zones.json").read_text(encoding="utf-8"))["zones"]


def zone_shape(zone: str, timestamps: pd.DatetimeIndex, air_c: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hourly load as a share of the zone's yearly peak."""
    fitted = zones()[zone]
    weights = np.concatenate([fitted["weekday"], fitted["saturday"], fitted["sunday"], fitted["weather"]])
    noise = NOISE_SPREAD * wander(rng, len(timestamps), 1, NOISE_MEMORY)[:, 0]
    return np.exp(_terms(timestamps, _degrees_c(air_c)) @ weights + noise)


def fit_zone(load_mw: pd.Series) -> dict[str, list[float]]:
    """Fit a zone's parameters to its real load, indexed by the local hour's beginning.

    The real years' weather is not at hand, so the weather terms are fitted to the weather year's climate.
    """
    by_day = _degrees_c(shipped_weather()[0]["temp_air"].to_numpy()).reshape(365, 24, 2)
    climate_c = uniform_filter1d(by_day, CLIMATE_WINDOW_DAYS, axis=0, mode="wrap").reshape(-1, 2)
    timestamps = pd.DatetimeIndex(load_mw.index)
    peak_mw = load_mw.groupby(timestamps.year).max().mean()
    terms = _terms(timestamps, climate_c[hour_of_year(timestamps)])
    weights = np.linalg.lstsq(terms, np.log(load_mw.to_numpy() / peak_mw))[0].round(5)
    parts = np.split(weights, [24, 48, 72])
    return {name: part.tolist() for name, part in zip(("weekday", "saturday", "sunday", "weather"), parts, strict=True)}


def _degrees_c(air_c: np.ndarray) -> np.ndarray:
    felt_c = pd.Series(air_c).ewm(com=BUILDING_LAG_HOURS).mean().to_numpy()
    return np.maximum(np.column_stack([felt_c - COOLING_ABOVE_C, HEATING_BELOW_C - felt_c]), 0)


def _terms(timestamps: pd.DatetimeIndex, degrees_c: np.ndarray) -> np.ndarray:
    hour = timestamps.hour.to_numpy()
    kind_of_day = np.maximum(timestamps.dayofweek.to_numpy() - 4, 0)
    turn = 2 * np.pi * hour / 24
    daily = np.column_stack([np.ones_like(turn), np.cos(turn), np.sin(turn)])
    return np.column_stack([np.eye(72)[24 * kind_of_day + hour], degrees_c[:, :1] * daily, degrees_c[:, 1:] * daily])
