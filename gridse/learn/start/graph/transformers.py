"""Which branches of a learned tree are service transformers."""

import numpy as np

# On 1 MVA a phase, the impedance [pu] of a branch of each kind: its median, and the deviation of its logarithm; then
# its usual angle and that angle's deviation [rad]. A primary's is that of 300 m at 12 kV. A transformer's is 2.5% on
# 40 kVA, with a range from 5 to 300 kVA. A secondary's is that of 30 m of cable at 240 V.
PRIMARY, TRANSFORMER, SECONDARY = (0.005, 1.6, 0.8, 0.5), (0.6, 1.0, 0.9, 0.35), (0.3, 1.2, 0.25, 0.35)
# The share of learned branches that look like no kind, and the log-density of those over size and angle.
ODD = np.log(0.02 / (15 * np.pi / 2))


def service_transformers(
    from_points: np.ndarray, to_points: np.ndarray, z_pu: np.ndarray, bundles: np.ndarray, nodes: int
) -> np.ndarray:
    """For each of the first `nodes` points of a forest, the bundle that is most likely its transformer, or -1.

    Every path from a source has primary branches, and then at most one transformer with secondary branches below it.
    The likeliest such division of the whole forest is found in one pass up and one down.
    """
    names, bundle = np.unique(bundles, return_inverse=True)
    feeding = np.full(max(nodes, from_points.max(initial=0) + 1, to_points.max(initial=0) + 1), -1)
    feeding[to_points] = bundle
    parents, mean_z_pu = np.full(len(names), -1), np.zeros(len(names), dtype=complex)
    parents[bundle] = feeding[from_points]
    np.add.at(mean_z_pu, bundle, z_pu / np.bincount(bundle)[bundle])
    order = _downwards(parents)
    # The log-likelihood of each subtree if its top is of each kind. The last column is the sources'.
    primary, transformer, secondary = (
        np.append(_log_density(mean_z_pu, *kind), 0) for kind in (PRIMARY, TRANSFORMER, SECONDARY)
    )
    transformer[:-1][mean_z_pu == 0] = -np.inf
    for each in order[::-1]:
        primary[parents[each]] += max(primary[each], transformer[each])
        transformer[parents[each]] += secondary[each]
        secondary[parents[each]] += secondary[each]
    found = np.full(len(names) + 1, -1)
    for each in order:
        is_top = found[parents[each]] < 0 and transformer[each] > primary[each]
        found[each] = names[each] if is_top else found[parents[each]]
    return found[feeding[:nodes]]


def _downwards(parents: np.ndarray) -> np.ndarray:
    depths, above = np.zeros(len(parents), dtype=int), parents
    for _ in parents:
        if (above < 0).all():
            break
        depths, above = depths + (above >= 0), np.where(above >= 0, parents[above], -1)
    return np.argsort(depths, kind="stable")


def _log_density(z_pu: np.ndarray, size_pu: float, spread: float, angle_rad: float, angle_spread: float) -> np.ndarray:
    sizes = np.log(np.maximum(np.abs(z_pu), 1e-12) / size_pu) / spread
    usual = -(sizes**2 + ((np.angle(z_pu) - angle_rad) / angle_spread) ** 2) / 2
    return np.logaddexp(usual - np.log(2 * np.pi * spread * angle_spread), ODD)
