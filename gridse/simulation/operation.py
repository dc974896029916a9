"""What every customer, generator and source does in each hour."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from gridse.simulation.scenario import Scenario
from gridse.simulation.solar import ORIENTATIONS, cloud_spread, roof_outputs
from gridse.simulation.weather import (
    HOURS_PER_YEAR,
    YEAR,
    hour_of_year,
    lognormal,
    parameters,
    shipped_weather,
    wander,
)
from gridse.simulation.zones import zone_shape

STREAMS = ("weather", "zone", "customers", "p", "q", "siting", "roofs", "clouds", "generators", "source")


@dataclass(frozen=True)
class Ratings:
    """What a feeder's own data says of its loads, generators and sources."""

    load_mva: np.ndarray
    generator_mva: np.ndarray
    generator_is_pv: np.ndarray
    source_vm_pu: np.ndarray


@dataclass(frozen=True)
class Operation:
    """Hourly values, one column for each of the feeder's loads, generators or sources."""

    timestamps: pd.DatetimeIndex
    load_mva: np.ndarray
    pv_mw: np.ndarray
    """Output of the PV added at each load."""
    generator_mva: np.ndarray
    source_vm_pu: np.ndarray

    def rows(self, which: np.ndarray) -> "Operation":
        """Some of the hours."""
        return Operation(*(getattr(self, field.name)[which] for field in fields(self)))


def operate(ratings: Ratings, scenario: Scenario) -> Operation:
    """Draw a synthetic history. The scales multiply it and change nothing else, so stressed hours match plain ones."""
    rngs = dict(zip(STREAMS, np.random.default_rng(scenario.seed).spawn(len(STREAMS)), strict=True))
    timestamps = pd.date_range(f"{YEAR}-01-01", periods=scenario.hours, freq="h")
    hours, given = len(timestamps), parameters()
    weather, site = shipped_weather()
    shift_days = rngs["weather"].integers(-given["weather"]["shift_days"], given["weather"]["shift_days"] + 1)
    weather_rows = (hour_of_year(timestamps) + 24 * shift_days) % HOURS_PER_YEAR
    spells_c = given["weather"]["spell_std_c"] * wander(rngs["weather"], hours, 1, given["weather"]["spell_memory"])
    shape = zone_shape(
        scenario.zone, timestamps, weather["temp_air"].to_numpy()[weather_rows] + spells_c[:, 0], rngs["zone"]
    )

    loads, generators = len(ratings.load_mva), len(ratings.generator_mva)
    roofs = roof_outputs(weather, site, rngs["roofs"])[weather_rows]
    clouds = wander(rngs["clouds"], hours, loads + generators, given["pv"]["cloud_memory"])
    solar = roofs[:, rngs["roofs"].integers(ORIENTATIONS, size=loads + generators)]
    solar = scenario.pv_scale * np.minimum(solar * lognormal(clouds, cloud_spread(weather)[weather_rows, None]), 1)
    other = lognormal(
        wander(rngs["generators"], hours, generators, given["generator"]["memory"]), given["generator"]["spread"]
    )
    source = wander(rngs["source"], hours, len(ratings.source_vm_pu), given["source"]["memory"])
    return Operation(
        timestamps,
        load_mva=scenario.load_scale * _customers(ratings.load_mva, shape, rngs),
        pv_mw=solar[:, :loads] * _pv_capacity_mw(ratings.load_mva.real, rngs["siting"]),
        generator_mva=ratings.generator_mva * np.where(ratings.generator_is_pv, solar[:, loads:], other),
        source_vm_pu=ratings.source_vm_pu + given["source"]["std_pu"] * source,
    )


def _customers(rated_mva: np.ndarray, shape: np.ndarray, rngs: dict[str, np.random.Generator]) -> np.ndarray:
    given, size = parameters()["load"], (len(shape), len(rated_mva))
    calm = np.maximum(np.abs(rated_mva) / given["single_customer_mw"], 1) ** -0.25
    lowest, highest = given["shape_power"]
    common = shape[:, None] ** rngs["customers"].uniform(lowest, highest, len(rated_mva))
    own = lognormal(wander(rngs["p"], *size, given["memory"]), calm * given["spread"])
    q_ratio = lognormal(wander(rngs["q"], *size, given["q_ratio_memory"]), calm * given["q_ratio_spread"])
    return common * own * (rated_mva.real + 1j * rated_mva.imag * q_ratio)


def _pv_capacity_mw(rated_mw: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    given, customers = parameters()["pv"], np.flatnonzero(rated_mw > 0)
    capacity_mw = np.zeros(len(rated_mw))
    if len(customers):
        sites = rng.choice(customers, max(1, round(given["customer_share"] * len(customers))), replace=False)
        sizes = rated_mw[sites] * rng.uniform(given["relative_size"][0], given["relative_size"][1], len(sites))
        capacity_mw[sites] = sizes / sizes.sum() * given["capacity_share"] * rated_mw[customers].sum()
    return capacity_mw
