"""A twin to and from its stored arrays."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gridse.errors import listing
from gridse.estimation.twin import Twin
from gridse.model.draws import Draws
from gridse.model.habits import SLOTS, Habits
from gridse.model.inverse import Inverse
from gridse.model.layout import Layout
from gridse.model.loads import LoadPrior
from gridse.model.node_meters import NodeMeters
from gridse.model.problem import METER_ROLES, Meters, Problem
from gridse.model.remainder import Remainder
from gridse.model.trust import Trust
from gridse.network.arrays import Branches
from gridse.network.coupling import Coupling
from gridse.network.grid import Grid, bus_labels
from gridse.storage.coupling import coupling_arrays, read_coupling
from gridse.storage.schema import Arrays, as_pairs, as_phasors, require
from gridse.tables.feeder_zone import is_zone


def twin_arrays(twin: Twin) -> Arrays:
    """By their stored names. The branches' labels go in the header."""
    problem = twin.problem
    grid, branches, loads, meters = problem.grid, problem.grid.branches, problem.loads, problem.meters
    return {
        "prior.is_read": twin.is_read,
        "bus.shunt_pu": as_pairs(grid.shunt_pu),
        "source.angle_rad": grid.source_rad,
        "source.mean_pu": problem.source_pu,
        "source.variance": problem.source_variance,
        "branch.ends": np.column_stack([branches.from_points, branches.to_points]),
        "branch.z_pu": as_pairs(branches.z_pu),
        "branch.shunt_pu": as_pairs(branches.y_shunt_pu),
        "branch.turns": as_pairs(branches.turns),
        "branch.tap_std": grid.tap_std,
        "branch.stds": twin.branch_stds,
        "branch.ka_per_pu": grid.ka_per_pu,
        "branch.rated_ka": grid.rated_ka,
        "load.bus": loads.buses,
        "load.mean_mva": loads.mean_mva,
        "load.loadings_mva": loads.loadings_mva,
        "load.own_covariance": loads.own_covariance,
        "load.size_mva": loads.size_mva,
        "load.shifted": problem.shifted_loads,
        "remainder.warming": problem.remainder.warming,
        "remainder.steps": problem.remainder.steps.reshape(len(problem.remainder.warming), len(grid.labels)),
        "trust.to_shifts": twin.to_shifts,
        "meter.channel": problem.meter_columns,
        "meter.bus": meters.buses,
        "meter.branch": meters.branches,
        "meter.unit": meters.units,
        "meter.variance": meters.variance,
        "node.doubt": problem.doubt,
        "node.load_variance": problem.load_variance,
        "node.gain": problem.node_meters.gains,
        "node.assumed_pu": problem.node_meters.assumed_pu,
        "node.noise_pu": problem.node_meters.noise_pu,
        "node.blind_variance": problem.node_meters.blind_variance,
        "node.stray_share": problem.node_meters.stray_shares,
        "envelope.range": problem.usual_range,
        "envelope.distance": np.array(twin.usual_distance),
        **draw_arrays(twin.draws),
    } | ({} if twin.layout.is_balanced else coupling_arrays(grid.coupling, problem.unbalance_variance))


def draw_arrays(draws: Draws) -> Arrays:
    """By their stored names."""
    return {
        "draw.z_pu": as_pairs(draws.z_pu),
        "draw.drawn_mva": as_pairs(draws.drawn_mva),
        "draw.core_loss_mw": draws.core_loss_mw,
        "draw.source_r_pu": draws.source_r_pu,
    }


def read_twin(layout: Layout, arrays: Arrays, labels: Sequence[str], trust: Trust, dipdnn: Inverse | None) -> Twin:
    """From arrays that fit the schema. The kernel checks nothing, so they must also make a feeder."""
    grid = _grid(layout, arrays, labels)
    problem = Problem(
        nodes=layout.nodes,
        channels=layout.channels,
        grid=grid,
        loads=_loads(layout, arrays),
        meters=_meters(layout, arrays),
        node_meters=NodeMeters(
            gains=arrays["node.gain"],
            assumed_pu=arrays["node.assumed_pu"],
            noise_pu=arrays["node.noise_pu"],
            blind_variance=arrays["node.blind_variance"],
            stray_shares=arrays["node.stray_share"],
        ),
        source_pu=arrays["source.mean_pu"],
        source_variance=arrays["source.variance"],
        doubt=arrays["node.doubt"],
        load_variance=arrays["node.load_variance"],
        usual_range=arrays["envelope.range"],
        shifted_loads=arrays["load.shifted"],
        remainder=Remainder(arrays["remainder.warming"], arrays["remainder.steps"]),
        unbalance_variance=1.0 if layout.is_balanced else float(arrays["source.unbalance_variance"]),
    )
    shifts = np.count_nonzero(grid.tap_std) + 2 * len(problem.shifted_loads)
    require(arrays["trust.to_shifts"].shape[1] == shifts, f"trust.to_shifts must have {shifts} columns")
    require(len(arrays["draw.z_pu"]) == len(grid.impedances_pu), "draw.z_pu must have a row for each impedance")
    return Twin(
        layout=layout,
        problem=problem,
        is_read=arrays["prior.is_read"],
        branch_stds=arrays["branch.stds"],
        draws=Draws(
            z_pu=as_phasors(arrays["draw.z_pu"]),
            drawn_mva=as_phasors(arrays["draw.drawn_mva"]),
            core_loss_mw=arrays["draw.core_loss_mw"],
            source_r_pu=arrays["draw.source_r_pu"],
        ),
        usual_distance=float(arrays["envelope.distance"]),
        trust=trust,
        dipdnn=dipdnn,
        to_shifts=arrays["trust.to_shifts"],
    )


def habit_arrays(habits: Habits) -> Arrays:
    """By their stored names. Their zone goes in the header."""
    return {
        "habit.factor_means": habits.factor_means,
        "habit.factor_roots": habits.factor_roots,
        "habit.own_means_mva": habits.own_means_mva,
        "habit.own_shares": habits.own_shares,
        "habit.is_utc": np.array(habits.is_utc),
    }


def read_habits(arrays: Arrays, timezone: str | None) -> Habits:
    """From arrays that fit the schema, and the header's zone."""
    require(timezone is None or is_zone(timezone), f"its time zone {timezone!r} is not known here")
    require(len(arrays["habit.factor_means"]) in (0, SLOTS), f"it must have habits for {SLOTS} hours, or none")
    return Habits(
        factor_means=arrays["habit.factor_means"],
        factor_roots=arrays["habit.factor_roots"],
        own_means_mva=arrays["habit.own_means_mva"],
        own_shares=arrays["habit.own_shares"],
        timezone=timezone,
        is_utc=bool(arrays["habit.is_utc"]),
    )


def _grid(layout: Layout, arrays: Arrays, labels: Sequence[str]) -> Grid:
    buses, (from_buses, to_buses) = len(arrays["bus.shunt_pu"]), arrays["branch.ends"].T.copy()
    require(buses >= len(layout.nodes), "it has fewer buses than nodes")
    require(
        len(labels) == len(from_buses) and all(isinstance(label, str) for label in labels),
        "each branch must have a label",
    )
    require(arrays["branch.turns"].any(axis=1).all(), "no branch may have a ratio of zero")
    coupling = Coupling.none(buses, len(labels)) if layout.is_balanced else read_coupling(arrays, layout.sources)
    island = connected_components(coo_array((np.ones(len(labels)), (from_buses, to_buses)), (buses, buses)), False)[1]
    cut_off = bus_labels(layout.nodes, coupling.sites)[~np.isin(island, island[list(layout.sources)])]
    require(not len(cut_off), f"no source reaches bus {listing(cut_off, 5)}")
    return Grid(
        shunt_pu=as_phasors(arrays["bus.shunt_pu"]),
        sources=np.array(layout.sources),
        source_rad=arrays["source.angle_rad"],
        branches=Branches(
            from_points=from_buses,
            to_points=to_buses,
            z_pu=as_phasors(arrays["branch.z_pu"]),
            y_shunt_pu=as_phasors(arrays["branch.shunt_pu"]),
            turns=as_phasors(arrays["branch.turns"]),
        ),
        labels=tuple(labels),
        ka_per_pu=arrays["branch.ka_per_pu"],
        rated_ka=arrays["branch.rated_ka"],
        tap_std=arrays["branch.tap_std"],
        coupling=coupling,
    )


def _loads(layout: Layout, arrays: Arrays) -> LoadPrior:
    buses, own = arrays["load.bus"], arrays["load.own_covariance"]
    require(tuple(buses[: len(layout.loads)]) == layout.loads, "load.bus must begin with the load nodes")
    # The margin is for rounding, where Q follows P exactly.
    is_covariance = np.linalg.eigvalsh(own)[:, 0] >= -1e-9 * np.trace(own, axis1=1, axis2=2)
    require(is_covariance.all(), "load.own_covariance must hold covariances")
    return LoadPrior(
        buses=buses,
        mean_mva=arrays["load.mean_mva"],
        loadings_mva=arrays["load.loadings_mva"],
        own_covariance=own,
        size_mva=arrays["load.size_mva"],
    )


def _meters(layout: Layout, arrays: Arrays) -> Meters:
    channels = tuple(layout.channels[column] for column in arrays["meter.channel"])
    buses, branches, units = arrays["meter.bus"], arrays["meter.branch"], arrays["meter.unit"]
    for channel, bus, branch, unit in zip(channels, buses, branches, units, strict=True):
        require(channel.quantity in METER_ROLES and unit, f"the meter of {channel} reads no flow")
        places = layout.sources if branch < 0 else arrays["branch.ends"][branch]
        require(bus in places, f"the meter of {channel} is neither at an end of its branch nor at a source")
    return Meters(channels=channels, buses=buses, branches=branches, units=units, variance=arrays["meter.variance"])
