"""Plain random radial feeders: lines and loads, with no transformer, regulator or capacitor."""

import numpy as np
import pandapower as pp

NOMINAL_KV = 12.47
# Overhead conductors from 336 kcmil to 1/0 ACSR have about these X/R.
X_OVER_R = (0.7, 2.0)
# A bus continues the line that is being built this often; otherwise it starts a lateral anywhere.
CONTINUING_SHARE = 0.7
CUSTOMER_SHARE = 0.7
CUSTOMER_MW = (0.02, 0.08)
POWER_FACTOR = (0.88, 0.97)
# What a planner allows between the substation and the farthest customer at rated load.
RATED_DROP_PU = 0.05


def radial_net(buses: int, seed: int) -> pp.pandapowerNet:
    """A feeder of two or more buses, supplied at bus 0, with a customer at every end and at most other buses."""
    rng = np.random.default_rng(seed)
    fed = np.arange(1, buses)
    feeding = np.where(rng.random(buses - 1) < CONTINUING_SHARE, fed - 1, rng.integers(fed))
    customers = fed[(rng.random(buses - 1) < CUSTOMER_SHARE) | ~np.isin(fed, feeding)]
    p_mw = rng.uniform(*CUSTOMER_MW, len(customers))
    q_mvar = p_mw * np.tan(np.arccos(rng.uniform(*POWER_FACTOR, len(customers))))
    z_ohm = rng.uniform(0.3, 1.7, buses - 1) * (1 + 1j * rng.uniform(*X_OVER_R, buses - 1))

    flow_mva, drop_pu = np.zeros(buses, dtype=complex), np.zeros(buses)
    flow_mva[customers] = p_mw + 1j * q_mvar
    for bus in fed[::-1]:
        flow_mva[feeding[bus - 1]] += flow_mva[bus]
    for bus in fed:
        drop_pu[bus] = drop_pu[feeding[bus - 1]] + (z_ohm[bus - 1] * flow_mva[bus].conj()).real / NOMINAL_KV**2
    z_ohm *= RATED_DROP_PU / drop_pu.max()

    net = pp.create_empty_network(name=f"radial{buses}")
    pp.create_buses(net, buses, NOMINAL_KV, name=[str(bus) for bus in range(buses)])
    pp.create_ext_grid(net, 0, vm_pu=1.02)
    pp.create_lines_from_parameters(
        net, feeding, fed, length_km=1.0, r_ohm_per_km=z_ohm.real, x_ohm_per_km=z_ohm.imag, c_nf_per_km=0, max_i_ka=1.0
    )
    pp.create_loads(net, customers, p_mw, q_mvar)
    return net
