"""A history's drops and loads, made ready for regressions."""

from dataclasses import dataclass

import numpy as np

from gridse.learn.start.patterns import Patterns, basis, dots, fill_gaps, unit, without

# The loads' common factors are told from single loads only where there are this many loads for each.
LOADS_PER_FACTOR = 10
# The daily curve, the sun, and their variants. More would take away what single loads show.
MOST_FACTORS = 8
# Fewer readings than a day of hours show nothing.
LEAST_SNAPSHOTS = 24


@dataclass(frozen=True)
class Series:
    """All are shaped (snapshots, columns), and are filtered so that a load does not remember the snapshot before."""

    drops: np.ndarray
    """Of ln|V|, without what the meter's own load explains; zero without a voltmeter."""
    p_mw: np.ndarray
    q_mvar: np.ndarray
    factors: np.ndarray
    """Orthonormal: the likes of the daily curve and the sun, which capacitors, taps and unmetered loads follow too."""
    excess_mw: np.ndarray
    """What each phase of each flow carries beyond the mean of the three, shape (snapshots, flows, 3)."""
    own_z_pu: float
    """The usual slope of a meter's drop on its own load."""

    @classmethod
    def of(cls, vm_pu: np.ndarray, s_mva: np.ndarray, flows_mw: np.ndarray) -> "Series":
        """From the arguments of `find_phases`."""
        is_read = np.isfinite(vm_pu).sum(axis=0) >= LEAST_SNAPSHOTS
        levels = np.log(vm_pu.T[is_read])
        fill_gaps(levels, np.ones(len(levels)))
        drops = np.zeros(vm_pu.shape)
        drops[:, is_read] = -levels.T
        p_mw, q_mvar, drops = (_centred(each) for each in (s_mva.real, s_mva.imag, drops))
        factors = _factors(p_mw)
        own = unit(without(factors, p_mw), p_mw)
        memory = dots(own[1:], own[:-1]).sum() / max(own.any(axis=0).sum(), 1)
        excess_mw = _excess_mw(flows_mw, p_mw.sum(axis=1), factors)
        p_mw, q_mvar, drops, factors, excess_mw = (
            each[1:] - memory * each[:-1] for each in (p_mw, q_mvar, drops, factors, excess_mw)
        )
        factors = basis(factors)
        r_pu, x_pu = _own_slopes(drops, without(factors, p_mw), without(factors, q_mvar))
        own_z_pu = np.hypot(r_pu, x_pu)
        usual_z_pu = np.median(own_z_pu[own_z_pu > 0]) if own_z_pu.any() else 1.0
        return cls(drops - r_pu * p_mw - x_pu * q_mvar, p_mw, q_mvar, factors, excess_mw, float(usual_z_pu))


def _centred(columns: np.ndarray) -> np.ndarray:
    """Exactly zero where a column never varies."""
    return (columns - columns.mean(axis=0)) * (np.ptp(columns, axis=0) > 0)


def _factors(p_mw: np.ndarray) -> np.ndarray:
    loads = unit(p_mw[:, p_mw.any(axis=0)])
    most = min(min(loads.shape) // LOADS_PER_FACTOR, MOST_FACTORS)
    if not most:
        return loads[:, :0]
    factors = loads @ Patterns.of(loads.T).vectors[:, :most]
    # Losses go with the square of the load.
    return basis(_centred(np.hstack([factors, factors[:, :1] ** 2])))


def _excess_mw(flows_mw: np.ndarray, total_mw: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each flow counts as positive towards the loads. Its gaps follow the factors, and the rest makes up for them."""
    excess_mw = np.zeros(flows_mw.shape)
    regressors = np.column_stack([np.ones(len(factors)), factors])
    for flow, flow_mw in enumerate(flows_mw.swapaxes(0, 1)):
        is_read = np.isfinite(flow_mw).all(axis=1)
        if is_read.sum() >= LEAST_SNAPSHOTS:
            read_mw = _centred(flow_mw[is_read])
            direction = np.sign(total_mw[is_read] @ read_mw.sum(axis=1))
            uneven_mw = direction * (read_mw - read_mw.mean(axis=1, keepdims=True))
            filled_mw = regressors @ np.linalg.lstsq(regressors[is_read], uneven_mw)[0]
            filled_mw[is_read] += (uneven_mw - filled_mw[is_read]) / is_read.mean()
            excess_mw[:, flow] = _centred(filled_mw)
    return excess_mw


def _own_slopes(drops: np.ndarray, p_mw: np.ndarray, q_mvar: np.ndarray) -> np.ndarray:
    """Of each column of the drops on its P and Q, shape (2, meters). A Q that only follows P shares the slope."""
    loads = (p_mw, q_mvar)
    products = np.array([[dots(one, other) for other in loads] for one in loads]).T
    pulls = np.array([dots(drops, load) for load in loads]).T
    return np.matvec(np.linalg.pinv(products, rtol=1e-4, hermitian=True), pulls).T
