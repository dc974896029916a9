"""PV output from a weather year, through pvlib."""

from typing import Any

import numpy as np
import pandas as pd
import pvlib

from gridse.simulation.profiles.weather import parameters

DC_TO_AC_RATIO = 1.1
POWER_PER_KELVIN = -0.004
ORIENTATIONS = 12


def roof_outputs(weather: pd.DataFrame, site: dict[str, Any], rng: np.random.Generator) -> np.ndarray:
    """Output of roofs of random tilt and azimuth, as a share of AC capacity, shape (hours, ORIENTATIONS)."""
    pv = parameters()["pv"]
    middle = weather.index - pd.Timedelta(minutes=30)
    sun = pvlib.solarposition.get_solarposition(middle, site["latitude"], site["longitude"])
    ghi, dni, dhi, air_c, wind = (
        weather[name].to_numpy(float) for name in ("ghi", "dni", "dhi", "temp_air", "wind_speed")
    )
    outputs = []
    for _ in range(ORIENTATIONS):
        tilt, azimuth = rng.uniform(*pv["tilt_degree"]), rng.uniform(*pv["azimuth_degree"])
        plane = pvlib.irradiance.get_total_irradiance(
            tilt, azimuth, sun["apparent_zenith"].to_numpy(), sun["azimuth"].to_numpy(), dni, ghi, dhi
        )["poa_global"]
        cell_c = pvlib.temperature.faiman(plane, air_c, wind)
        dc = pvlib.pvsystem.pvwatts_dc(plane, cell_c, DC_TO_AC_RATIO, POWER_PER_KELVIN)
        outputs.append(pvlib.inverter.pvwatts(dc, 1 / 0.96))
    return np.column_stack(outputs)


def cloud_spread(weather: pd.DataFrame) -> np.ndarray:
    """How much neighbours' outputs differ in each hour: most under broken cloud, least when clear or overcast."""
    diffuse = np.clip(weather["dhi"].to_numpy(float) / np.maximum(weather["ghi"].to_numpy(float), 1), 0, 1)
    return parameters()["pv"]["cloud_spread"] * (0.25 + 3 * diffuse * (1 - diffuse))
