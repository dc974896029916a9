"""Each node's frame: the angle that its voltage would have without load."""

import math

import numpy as np

SHIFT_STEP_RAD = math.radians(30)
SOURCE_OFFSET_RAD = 1e-3
# Enough snapshots to tell which nodes move alike.
SNAPSHOTS = 1000


def frames(vm_pu: np.ndarray, va_rad: np.ndarray, nominal_rad: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Each node's nominal angle, plus the transformer shifts that the readings show."""
    turns = np.nansum(np.exp(1j * va_rad.astype(np.float32)), axis=0, dtype=complex)
    has_angle = turns != 0
    offset_rad = np.angle(turns * np.exp(-1j * nominal_rad)) * has_angle
    shift_rad = SHIFT_STEP_RAD * np.round(offset_rad / SHIFT_STEP_RAD)
    if has_angle.any():
        # A node without angles is behind the same transformers as the one whose magnitude moves most like its own.
        shift_rad[~has_angle] = shift_rad[has_angle][_most_alike(vm_pu, has_angle)]
    # A source's angle is its frame. The first is the reference; another may keep a steady angle to it.
    shift_rad[sources] = offset_rad[sources] * (np.abs(offset_rad[sources]) > SOURCE_OFFSET_RAD)
    return nominal_rad + shift_rad


def _most_alike(vm_pu: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """For each of the other nodes, which of the known ones has the magnitude that moves most like its own."""
    sample = np.ma.masked_invalid(vm_pu[:: 1 + len(vm_pu) // SNAPSHOTS])
    swings = (sample - sample.mean(axis=0)).filled(0)
    known = swings[:, is_known]
    return (np.square(known).sum(axis=0) - 2 * swings[:, ~is_known].T @ known).argmin(axis=1)
