"""What every customer, generator and source does in each hour."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from gridse.simulation.inverters import PLANTS
from gridse.simulation.profile_files import Profile, Weather
from gridse.simulation.profiles.own import deal, on_hours
from gridse.simulation.profiles.solar import ORIENTATIONS, cloud_spread, roof_outputs
from gridse.simulation.profiles.weather import (
    HOURS_PER_YEAR,
    YEAR,
    hour_of_year,
    lognormal,
    parameters,
    shipped_weather,
    wander,
)
from gridse.simulation.profiles.zones import zone_shape
from gridse.simulation.scenario import Scenario

STREAMS = (
    "weather",
    "zone",
    "customers",
    "p",
    "q",
    "siting",
    "roofs",
    "clouds",
    "generators",
    "source",
    "profiles",
    "meters",
    "plant sites",
    "plant clouds",
)


@dataclass(frozen=True)
class Ratings:
    """What a feeder's own data says of its loads, generators and sources."""

    load_mva: np.ndarray
    generator_mva: np.ndarray
    generator_is_pv: np.ndarray
    source_vm_pu: np.ndarray
    load_buses: list[str]
    pv_odds: np.ndarray | None = None
    """How likely each load is to get PV, where they differ."""
    generator_buses: Sequence[str] = ()


@dataclass(frozen=True)
class Operation:
    """Hourly values, one column for each of the feeder's loads, generators or sources."""

    timestamps: pd.DatetimeIndex
    load_mva: np.ndarray
    pv_mw: np.ndarray
    """Output of the PV added at each load."""
    generator_mva: np.ndarray
    source_vm_pu: np.ndarray
    plant_sun: np.ndarray
    """The sun at each plant with a smart inverter, as a share of its rating."""

    @property
    def is_known(self) -> np.ndarray:
        """The hours that no profile has a gap in."""
        return np.isfinite(self.load_mva + self.pv_mw).all(axis=1) & np.isfinite(self.generator_mva).all(axis=1)

    def rows(self, which: np.ndarray) -> "Operation":
        """Some of the hours."""
        return Operation(*(getattr(self, field.name)[which] for field in fields(self)))


def operate(ratings: Ratings, scenario: Scenario) -> Operation:
    """Draw a history. The scales multiply it and change nothing else, so stressed hours match plain ones.

    Hours that a user's profile lacks are NaN.
    """
    rngs, given = streams(scenario.seed), parameters()
    timestamps = _timestamps(scenario)
    hours, loads, generators = len(timestamps), len(ratings.load_mva), len(ratings.generator_mva)
    weather, site, shift_days = *shipped_weather(), given["weather"]["shift_days"]
    shift_hours = 24 * rngs["weather"].integers(-shift_days, shift_days + 1)
    if isinstance(scenario.pv_profile, Weather):
        weather, site, shift_hours = scenario.pv_profile.table, scenario.pv_profile.site, 0
    weather_rows = (hour_of_year(timestamps) + shift_hours) % HOURS_PER_YEAR
    spells_c = given["weather"]["spell_std_c"] * wander(rngs["weather"], hours, 1, given["weather"]["spell_memory"])
    air_c = weather["temp_air"].to_numpy()[weather_rows] + spells_c[:, 0]

    roofs = roof_outputs(weather, site, rngs["roofs"])[weather_rows]
    clouds = wander(rngs["clouds"], hours, loads + generators, given["pv"]["cloud_memory"])
    clouds = lognormal(clouds, cloud_spread(weather)[weather_rows, None])
    solar = np.minimum(roofs[:, rngs["roofs"].integers(ORIENTATIONS, size=loads + generators)] * clouds, 1)
    capacity_mw = _pv_capacity_mw(ratings.load_mva.real, ratings.pv_odds, rngs["siting"])
    if isinstance(scenario.pv_profile, Profile):
        solar, capacity_mw = _own_pv(scenario.pv_profile, timestamps, ratings, clouds, capacity_mw, rngs["profiles"])
    other = wander(rngs["generators"], hours, generators, given["generator"]["memory"])
    other = lognormal(other, given["generator"]["spread"])
    source = wander(rngs["source"], hours, len(ratings.source_vm_pu), given["source"]["memory"])
    plant_clouds = wander(rngs["plant clouds"], hours, PLANTS * scenario.smart_inverters, given["pv"]["cloud_memory"])
    plant_sun = roofs.mean(axis=1, keepdims=True) * lognormal(plant_clouds, cloud_spread(weather)[weather_rows, None])
    solar = scenario.pv_scale * solar
    return Operation(
        timestamps,
        load_mva=scenario.load_scale * _customers(ratings, scenario, timestamps, air_c, rngs),
        pv_mw=solar[:, :loads] * capacity_mw,
        generator_mva=ratings.generator_mva * np.where(ratings.generator_is_pv, solar[:, loads:], other),
        source_vm_pu=ratings.source_vm_pu + given["source"]["std_pu"] * source,
        plant_sun=np.minimum(plant_sun, 1),
    )


def streams(seed: int) -> dict[str, np.random.Generator]:
    """A generator for each random part, so that an option changes only its own."""
    return dict(zip(STREAMS, np.random.default_rng(seed).spawn(len(STREAMS)), strict=True))


def _timestamps(scenario: Scenario) -> pd.DatetimeIndex:
    for profile in (scenario.load_profile, scenario.pv_profile):
        if isinstance(profile, Profile):
            return pd.DatetimeIndex(profile.table.index[: scenario.hours]).as_unit("ns")
    return pd.date_range(f"{YEAR}-01-01", periods=scenario.hours, freq="h")


def _customers(
    ratings: Ratings,
    scenario: Scenario,
    timestamps: pd.DatetimeIndex,
    air_c: np.ndarray,
    rngs: dict[str, np.random.Generator],
) -> np.ndarray:
    given, rated_mva = parameters()["load"], ratings.load_mva
    size, (lowest, highest) = (len(timestamps), len(rated_mva)), given["shape_power"]
    calm = np.maximum(np.abs(rated_mva) / given["single_customer_mw"], 1) ** -0.25
    shape = zone_shape(scenario.zone, timestamps, air_c, rngs["zone"])
    own = lognormal(wander(rngs["p"], *size, given["memory"]), calm * given["spread"])
    shares = own * shape[:, None] ** rngs["customers"].uniform(lowest, highest, len(rated_mva))
    q_ratio = lognormal(wander(rngs["q"], *size, given["q_ratio_memory"]), calm * given["q_ratio_spread"])
    usual_mva = rated_mva.real + 1j * rated_mva.imag * q_ratio
    if scenario.load_profile is None:
        return shares * usual_mva
    dealt = deal(scenario.load_profile, timestamps, ratings.load_buses, rated_mva.real, rngs["profiles"])
    per_mw = np.divide(usual_mva, rated_mva.real, out=np.ones_like(usual_mva), where=rated_mva.real != 0)
    from_profile = dealt.values * (1 if dealt.is_own else own) * (per_mw if dealt.is_power else usual_mva)
    return np.where(dealt.takes_part, from_profile, shares * usual_mva)


def _own_pv(
    profile: Profile,
    timestamps: pd.DatetimeIndex,
    ratings: Ratings,
    clouds: np.ndarray,
    capacity_mw: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Output by load, then by generator, and what to multiply the loads' by."""
    dealt, loads = deal(profile, timestamps, ratings.load_buses, ratings.load_mva.real, rng), len(capacity_mw)
    total = on_hours(profile, timestamps).sum(axis=1, skipna=False).to_numpy() / profile.table.sum(axis=1).max()
    solar = total[:, None] * clouds
    solar[:, :loads] = dealt.values * (1 if dealt.is_own else clouds[:, :loads])
    if dealt.is_power:
        return solar, np.ones(loads)
    return solar, capacity_mw if not set(profile.table) <= set(
        ratings.load_buses
    ) else ratings.load_mva.real * dealt.takes_part


def _pv_capacity_mw(rated_mw: np.ndarray, odds: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    given, customers = parameters()["pv"], np.flatnonzero(rated_mw > 0)
    capacity_mw = np.zeros(len(rated_mw))
    if len(customers):
        chances = None if odds is None else odds[customers] / odds[customers].sum()
        sites = rng.choice(customers, max(1, round(given["customer_share"] * len(customers))), replace=False, p=chances)
        sizes = rated_mw[sites] * rng.uniform(given["relative_size"][0], given["relative_size"][1], len(sites))
        capacity_mw[sites] = sizes / sizes.sum() * given["capacity_share"] * rated_mw[customers].sum()
    return capacity_mw
