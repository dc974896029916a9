"""What the customers, the source and the weather do in each hour of a draw.

The loads are unlike those of `gridse simulate` on purpose, since training was tuned on those.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.design import Design
from gridse.simulation.profiles.weather import YEAR, hour_of_year, lognormal, shipped_weather, wander

LATER_DAYS = 14
SET_POINT_PU, TAP_STEP_PU = 1.025, 0.00625
# Line-drop compensation raises the source by about this much for each further mean load.
COMPENSATION_PU = 0.012
COMFORT_CELSIUS = 18.0
# A kettle, an oven or a car's charger, as the mean of the hour in which it runs.
APPLIANCE_KW = (0.5, 5.0)


@dataclass(frozen=True)
class Hours:
    """A history, and `LATER_DAYS` after it. Powers have a column for each customer."""

    timestamps: pd.DatetimeIndex
    load_kva: np.ndarray
    """At nominal voltage."""
    pv_kw: np.ndarray
    source_pu: np.ndarray
    """Behind the source's impedance."""
    air_celsius: np.ndarray
    is_capacitor_on: np.ndarray

    @property
    def is_later(self) -> np.ndarray:
        """The hours after the history."""
        return np.arange(len(self.timestamps)) >= len(self.timestamps) - 24 * LATER_DAYS

    def rows(self, rows: slice) -> "Hours":
        """A stretch of the hours."""
        return Hours(*(part[rows] for part in vars(self).values()))


def draw_hours(design: Design, conditions: Conditions, rng: np.random.Generator) -> Hours:
    """The weather is pvlib's typical year, from the conditions' first day."""
    first = pd.Timestamp(YEAR, 1, 1) + pd.Timedelta(days=conditions.first_day)
    timestamps = pd.date_range(first, periods=24 * (conditions.history_days + LATER_DAYS), freq="h")
    weather = shipped_weather()[0].iloc[hour_of_year(timestamps)]
    air_celsius, sun = weather["temp_air"].to_numpy(), weather["ghi"].to_numpy()[:, None] / 1000
    mean_kw = np.array([customer.mean_kw for customer in design.customers])
    load_kva = _loads_kva(mean_kw, timestamps, air_celsius, conditions.alike_loads, rng)

    # A roof that covers a year's use has about five times the mean load.
    roofs_kw = mean_kw * rng.uniform(2, 5, len(mean_kw)) * (rng.random(len(mean_kw)) < conditions.pv_share)
    pv_kw = roofs_kw * sun * lognormal(wander(rng, len(timestamps), len(mean_kw), 0.4), 0.1)

    source_pu = SET_POINT_PU + 0.004 * wander(rng, len(timestamps), 1, 0.93)[:, 0]
    if conditions.source == "tap changer":
        source_pu = _tapped_pu(source_pu, (load_kva.real - pv_kw).sum(axis=1) / mean_kw.sum())
    return Hours(timestamps, load_kva, pv_kw, source_pu, air_celsius, _capacitor_states(timestamps, conditions, rng))


def _loads_kva(
    mean_kw: np.ndarray, timestamps: pd.DatetimeIndex, air_celsius: np.ndarray, alike: bool, rng: np.random.Generator
) -> np.ndarray:
    """A morning and an evening peak, heating and cooling, each customer's own swings, and appliances."""
    size, variety = (len(timestamps), len(mean_kw)), 0.2 if alike else 1.0
    hour = timestamps.hour.to_numpy()[:, None] - variety * rng.normal(0, 1, len(mean_kw))
    morning = np.where(timestamps.dayofweek >= 5, 10.0, 7.0)[:, None]
    routine = 1 + 0.8 * _peak(hour, morning, 1.5) + 1.6 * _peak(hour, 19.0, 2.2)
    discomfort = np.abs(air_celsius - COMFORT_CELSIUS)[:, None]
    climate = 1 + 0.03 * discomfort * (1 + variety * rng.uniform(-1, 1, len(mean_kw)))
    shape = routine * climate * lognormal(wander(rng, *size, 0.7), 0.35 * variety)
    p_kw = mean_kw * shape / shape.mean(axis=0)
    q_kvar = p_kw * rng.uniform(0.2, 0.45, len(mean_kw)) * lognormal(wander(rng, *size, 0.6), 0.3 * variety)
    is_running = rng.random(size) < 0.03 * variety * routine
    return p_kw + is_running * rng.uniform(*APPLIANCE_KW, size) + 1j * q_kvar


def _peak(hour: np.ndarray, centre: np.ndarray | float, width_hours: float) -> np.ndarray:
    distance = (hour - centre + 12) % 24 - 12
    return np.exp(-0.5 * np.square(distance / width_hours))


def _tapped_pu(untapped_pu: np.ndarray, load_share: np.ndarray) -> np.ndarray:
    """The tap stays where it is until the voltage is a whole step from its target."""
    wanted_steps = (SET_POINT_PU + COMPENSATION_PU * (load_share - 1) - untapped_pu) / TAP_STEP_PU
    steps, position = np.empty(len(wanted_steps)), 0
    for hour, wanted in enumerate(wanted_steps):
        if abs(wanted - position) > 1:
            position = round(wanted)
        steps[hour] = position
    return untapped_pu + TAP_STEP_PU * steps


def _capacitor_states(timestamps: pd.DatetimeIndex, conditions: Conditions, rng: np.random.Generator) -> np.ndarray:
    if conditions.capacitor == "daily":
        return np.asarray((timestamps.hour >= rng.integers(6, 11)) & (timestamps.hour < rng.integers(19, 24)))
    if conditions.capacitor == "seasonal":
        is_before = np.arange(len(timestamps)) < 24 * conditions.history_days * rng.uniform(0.25, 0.75)
        return is_before if rng.random() < 0.5 else ~is_before
    return np.ones(len(timestamps), dtype=bool)
