"""A history whose powers all have the wrong sign."""

import numpy as np

from gridse.errors import InputError
from gridse.learn.start.readings import Readings
from gridse.tables.conventions import SIGN_ADVICE, Conventions
from gridse.tables.schema import SIGMAS_95


def check_signs(readings: Readings, conventions: Conventions) -> None:
    """Consumption lowers the voltage, most of all at its own bus, and a feeder mostly consumes."""
    if conventions.sign is not None or not len(readings.loads.buses):
        return
    vm_pu = np.ma.masked_invalid(readings.voltages(readings.z)[:, 0])
    swing_pu, p_mw = vm_pu - vm_pu.mean(axis=0), readings.filled_mva[..., 0] - readings.filled_mva[..., 0].mean(axis=0)
    at_loads, total_mw = swing_pu[:, readings.loads.buses], p_mw.sum(axis=1)
    common_pu = at_loads.mean(axis=1)
    rises = (common_pu - swing_pu[:, readings.layout.sources].mean(axis=1).filled(0)).filled(0) @ total_mw > 0
    own_mw = p_mw - np.outer(total_mw, total_mw @ p_mw / (total_mw @ total_mw + 1e-300))
    own_rises = (at_loads - common_pu[:, None]).filled(0) * own_mw
    # In a short history the voltmeters' noise outweighs these, so their sum must stand out of it.
    rises_most_there = own_rises.sum() > SIGMAS_95 * np.linalg.norm(own_rises)
    # A regulator can raise all voltages with the load, and PV can exceed it, so each sign alone proves nothing.
    if int(rises) + int(rises_most_there) + int(readings.loads.mean_mva[:, 0].sum() < 0) >= 2:
        raise InputError(f"voltages rise with consumption, so all signs look flipped: {SIGN_ADVICE}")
