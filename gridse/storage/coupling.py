"""What joins a three-phase twin's phases, to and from its stored arrays."""

from collections.abc import Sequence

import numpy as np

from gridse.network.coupling import Coupling
from gridse.storage.schema import Arrays, as_pairs, as_phasors, require


def coupling_arrays(coupling: Coupling, unbalance_variance: float) -> Arrays:
    """By their stored names."""
    return {
        "bus.site": np.unique(coupling.sites, return_inverse=True)[1],
        "bus.phase": coupling.phases,
        "branch.bundle": np.unique(coupling.bundles, return_inverse=True)[1],
        "mutual.branches": coupling.mutuals,
        "mutual.z_pu": as_pairs(coupling.mutual_z_pu),
        "mutual.y_pu": as_pairs(coupling.mutual_y_pu),
        "winding.branch": coupling.windings[:, 0],
        "winding.bus": coupling.windings[:, 1],
        "winding.share": coupling.winding_shares,
        "shunt.buses": coupling.shunts,
        "shunt.y_pu": as_pairs(coupling.shunt_pu),
        "source.unbalance_variance": np.array(unbalance_variance),
    }


def read_coupling(arrays: Arrays, sources: Sequence[int]) -> Coupling:
    """From arrays that fit the schema. The kernel has room for three phases, and trusts that they lie together."""
    sites, bundles, ends = arrays["bus.site"], arrays["branch.bundle"], arrays["branch.ends"]
    mutuals, shunts, wound = arrays["mutual.branches"], arrays["shunt.buses"], arrays["winding.branch"]
    require(max(np.bincount(sites).max(), np.bincount(bundles).max(initial=0)) <= 3, "a place has over three phases")
    joined, reached = (np.unique(np.column_stack([bundles, part]), axis=0) for part in (sites[ends], ends[:, 1]))
    require(len(joined) == len(set(bundles)) and len(reached) == len(ends), "each bundle must join two sites")
    require(np.isin(sites, sites[list(sources)]).sum() == len(sources), "every phase of a source must be one")
    for name, pairs, places in (("mutual impedance", mutuals, bundles), ("shunt between phases", shunts, sites)):
        require(np.equal(*places[pairs].T).all() and np.not_equal(*pairs.T).all(), f"a {name} must lie in one place")
    require((sites[arrays["winding.bus"]] == sites[ends[wound, 0]]).all(), "a winding must lie in one place")
    return Coupling(
        sites=sites,
        phases=arrays["bus.phase"],
        bundles=bundles,
        mutuals=mutuals,
        mutual_z_pu=as_phasors(arrays["mutual.z_pu"]),
        mutual_y_pu=as_phasors(arrays["mutual.y_pu"]),
        windings=np.column_stack([wound, arrays["winding.bus"]]),
        winding_shares=arrays["winding.share"],
        shunts=shunts,
        shunt_pu=as_phasors(arrays["shunt.y_pu"]),
    )
