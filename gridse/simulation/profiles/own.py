"""How a user's load and PV profiles are dealt to a feeder's loads."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.simulation.profile_files import Profile
from gridse.simulation.profiles.weather import hour_of_year

MW_PER_UNIT = {"mw": 1.0, "kw": 1e-3}


@dataclass(frozen=True)
class Dealt:
    """For each hour and load, a share of the load's rating, or power [MW] where `is_power`. NaN hours are not known."""

    values: np.ndarray
    takes_part: np.ndarray
    is_power: bool
    is_own: bool
    """Whether each load has a column to itself, and so needs no variation added."""


def on_hours(profile: Profile, timestamps: pd.DatetimeIndex) -> pd.DataFrame:
    """The profile at these hours. One that lies outside it takes the same hour of the profile's years."""
    table = profile.table
    by_hour = table.groupby(hour_of_year(table.index)).mean().reindex(hour_of_year(timestamps)).set_axis(timestamps)
    inside = pd.Series(timestamps.isin(table.index), timestamps)
    return table.reindex(timestamps).where(inside, by_hour, axis=0)


def deal(
    profile: Profile, timestamps: pd.DatetimeIndex, buses: list[str], rated_mw: np.ndarray, rng: np.random.Generator
) -> Dealt:
    """Columns named for buses go to those buses' loads. Any others are dealt round in a random order."""
    table, peaks = on_hours(profile, timestamps), profile.table.abs().max()
    shapes = table / peaks.where(peaks > 0, 1.0)
    named = [str(name) for name in table if name in buses] if profile.per_customer else []
    if not named:
        columns = np.resize(rng.permutation(table.shape[1]), len(buses))
        is_own = profile.per_customer and table.shape[1] >= len(buses)
        return Dealt(shapes.to_numpy()[:, columns], np.ones(len(buses), dtype=bool), False, is_own)
    if strangers := [name for name in table if name not in buses]:
        raise InputError(
            f"the profile's columns {listing(named, 3)} name buses with a load, but {listing(strangers)} do not; "
            "name all columns for such buses, or none"
        )
    takes_part = np.isin(buses, named)
    if profile.unit is None:
        return Dealt(shapes.reindex(columns=buses, fill_value=0.0).to_numpy(), takes_part, False, True)
    # Several loads at one bus share its column by their ratings.
    at_bus, counts = pd.Series(rated_mw).groupby(buses).transform("sum").to_numpy(), Counter(buses)
    shares = np.divide(rated_mw, at_bus, out=np.array([1 / counts[bus] for bus in buses]), where=at_bus != 0)
    power_mw = table.reindex(columns=buses, fill_value=0.0).to_numpy() * MW_PER_UNIT[profile.unit] * shares
    return Dealt(power_mw, takes_part, True, True)
