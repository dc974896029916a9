"""Synthetic maps of an active sonar's signal-to-interference ratio in shallow water.

pyram gives the transmission loss, and the sonar equation the rest.
"""

import hashlib
import math
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from gridse.errors import require
from gridse.files import atomic
from gridse.progress import log, track

# A map's settings: the sonar's depth [m], the wind [m/s], the bottom's type, and the surface's sound speed [m/s].
SETTINGS = {"depth": (10.0, 90.0), "wind": (2.0, 16.0), "bottom": (0.0, 2.0), "sound speed": (1490.0, 1520.0)}
LOWEST, HIGHEST = np.array(list(SETTINGS.values())).T
# Silt, sand and gravel: sound speed [m/s], density [g/cm3], attenuation [dB a wavelength], Lambert's constant [dB].
BOTTOMS = ((1575.0, 1.7, 1.0, -32.0), (1650.0, 1.9, 0.8, -27.0), (1800.0, 2.0, 0.6, -22.0))
FREQUENCY_HZ, BANDWIDTH_HZ = 400.0, 100.0
WATER_DEPTH_M, RANGE_M, DEEP_SPEED_M_S = 100.0, 4000.0, 1500.0
SOURCE_LEVEL_DB, TARGET_STRENGTH_DB = 200.0, 10.0
BEAM_RAD, GRAZING_RAD = 0.2, math.radians(10)
PIXELS = (8, 16)


def transmission_loss_db(depth_m: float, bottom: int, surface_speed_m_s: float) -> np.ndarray:
    """By pixel of depth and range. Intensities are averaged, since the coherent field is speckled."""
    from pyram.PyRAM import PyRAM  # an optional extra

    at_zero, (speed, density, attenuation, _) = np.zeros(1), BOTTOMS[bottom]
    water = np.array([0, WATER_DEPTH_M]), at_zero, np.array([[surface_speed_m_s], [DEEP_SPEED_M_S]])
    seabed = at_zero, at_zero, *(np.array([[value]]) for value in (speed, density, attenuation))
    floor = np.array([[0, WATER_DEPTH_M], [RANGE_M, WATER_DEPTH_M]])
    loss_db = PyRAM(FREQUENCY_HZ, depth_m, depth_m, *water, *seabed, floor, rmax=RANGE_M, lyrw=10).run()["TL Grid"]
    rows = np.array([part.mean(axis=0) for part in np.array_split(10 ** (-loss_db / 10), PIXELS[0])])
    return -10 * np.log10([part.mean(axis=1) for part in np.array_split(rows, PIXELS[1], axis=1)]).T


def ratio_db(loss_db: np.ndarray, wind_m_s: float, bottom: int) -> np.ndarray:
    """The echo over the bottom's reverberation and the wind's noise."""
    range_m, khz = (np.arange(PIXELS[1]) + 0.5) * RANGE_M / PIXELS[1], FREQUENCY_HZ / 1000
    patch_m2 = range_m * BEAM_RAD * DEEP_SPEED_M_S / (2 * BANDWIDTH_HZ)
    scattering_db = BOTTOMS[bottom][3] + 20 * math.log10(math.sin(GRAZING_RAD)) + 10 * np.log10(patch_m2)
    reverberation_db = SOURCE_LEVEL_DB - 2 * loss_db[-1] + scattering_db
    noise_db = 50 + 7.5 * math.sqrt(wind_m_s) + 10 * math.log10(khz**2 / (khz + 0.4) ** 4 * BANDWIDTH_HZ)
    interference_db = 10 * np.log10(10 ** (reverberation_db / 10) + 10 ** (noise_db / 10))
    return SOURCE_LEVEL_DB - 2 * loss_db + TARGET_STRENGTH_DB - interference_db


def maps_db(shares: np.ndarray) -> np.ndarray:
    """The flat map for each row of settings, which are given in shares of their ranges."""
    maps = []
    for depth_m, wind_m_s, bottom, speed_m_s in track(list(LOWEST + shares * (HIGHEST - LOWEST)), "Simulating the sea"):
        maps.append(ratio_db(transmission_loss_db(depth_m, round(bottom), speed_m_s), wind_m_s, round(bottom)).ravel())
    return np.array(maps)


def drawn_settings(count: int, seed: int) -> np.ndarray:
    """Uniform settings, in shares of their ranges."""
    shares = np.random.default_rng(seed).random((count, len(SETTINGS)))
    shares[:, 2] = np.floor(shares[:, 2] * len(BOTTOMS)) / (len(BOTTOMS) - 1)
    return shares


def data_set(count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Settings and their maps. They are kept in the user's cache, under a name that changes with this simulator."""
    require("pyram", "experiments", "the sonar experiment")
    from platformdirs import user_cache_path

    digest = hashlib.sha256(Path(__file__).read_bytes() + version("pyram").encode()).hexdigest()[:12]
    path = user_cache_path("gridse") / f"sonar-{digest}-{seed}-{count}.safetensors"
    shares = drawn_settings(count, seed)
    try:
        return shares, load_file(path)["maps_db"]
    except (OSError, SafetensorError):
        found_db = maps_db(shares)
    try:
        with atomic(path) as scratch:
            scratch.write_bytes(save({"maps_db": found_db}))
    except OSError as error:
        log.warning("The maps could not be cached: %s", error)
    return shares, found_db
