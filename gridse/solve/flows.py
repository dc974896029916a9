"""What flows in each branch, from a solution's details."""

import numpy as np

from gridse.model.problem import Detail, Problem, Solution
from gridse.network.tree import Role


def branch_flows(problem: Problem, solution: Solution, z_pu_std: np.ndarray) -> dict[str, np.ndarray]:
    """Power, current, voltage and loss at each branch's from end; shape (snapshots, branches).

    `z_pu_std` has the deviations of each branch's r and x.
    """
    grid, tree = problem.grid, problem.tree
    points, is_reversed = tree.branch_points, tree.is_reversed
    above, half_pu, turns = tree.parent[points], grid.branches.y_shunt_pu / 2, grid.branches.turns
    v, currents = solution.phasor(Detail.v).T, solution.phasor(Detail.i)
    i, mutual_drops = currents.T[:, points], (tree.mutual_z_pu @ currents).T[:, points]
    r_std, x_std = z_pu_std.T * tree.z_scales(grid)
    # Around a loop the impedances decide which way the power takes. Half of that doubt is in P, and half in Q.
    shares, detour_variance = tree.tie_shares()[points], np.zeros(i.shape)
    looped = np.flatnonzero(np.abs(shares).sum(axis=1) > 1e-9)
    detours = (
        np.abs(shares[looped] @ tree.tie_admittance_pu() @ shares[looped].conj().T) * np.hypot(r_std, x_std)[looped]
    )
    detour_variance[:, looped] = np.square(np.abs(i[:, looped])) @ np.square(detours.T) / 2
    p_std, q_std, i_std = (
        np.sqrt(np.maximum(solution.detail(which)[points].T, 0) + detour_variance)
        for which in (Detail.p_variance, Detail.q_variance, Detail.i_variance)
    )
    starts, ends = np.where(is_reversed, points, above), np.where(is_reversed, above, points)
    from_pu, to_pu = (np.abs(v[:, at] * tree.base_pu[at]) for at in (starts, ends))
    s_mva = np.where(is_reversed, -1, 1) * v[:, starts] * i.conj() + half_pu.conj() * np.square(from_pu / np.abs(turns))
    v_pu, (one, other) = v[:, starts] * tree.base_pu[starts], grid.coupling.mutuals.T
    for own, beside in ((one, other), (other, one)):
        np.add.at(s_mva.T, own, (v_pu[:, own] * (grid.coupling.mutual_y_pu / 2 * v_pu[:, beside]).conj()).T)

    r, squared = tree.z_pu[points].real, np.square(np.abs(i))
    loss_mw = r * squared + half_pu.real * (np.square(from_pu / np.abs(turns)) + np.square(to_pu))
    loss_mw += (mutual_drops * i.conj()).real
    loss_std = np.hypot(r * i_std * np.sqrt(4 * squared + 2 * i_std**2), squared * r_std)
    spans = grid.coupling.spans(grid.branches.from_points)  # a winding's own rating is its base
    figures = {
        "p_mw": (s_mva.real, p_std),
        "q_mvar": (s_mva.imag, q_std),
        "i_pu": (spans * np.abs(s_mva) / from_pu, spans * i_std / np.abs(tree.base_pu[starts])),
        "loss_mw": (loss_mw, loss_std),
    }
    paired = {name + ending: pair[n] for n, ending in enumerate(("", "_std")) for name, pair in figures.items()}
    return paired | {"from_pu": from_pu / spans}


def balance(problem: Problem, solution: Solution, z: np.ndarray) -> dict[str, np.ndarray]:
    """The whole network's loss, and what the head's meters read in `z` beyond the estimate; shape (snapshots, 1)."""
    tree, (v, i) = problem.tree, (solution.phasor(which) for which in (Detail.v, Detail.i))
    to_earth = tree.shunt_pu[:, None] * v + tree.mutual_shunt_pu @ v
    loss_mw = (tree.drops(i) * i.conj() + v * to_earth.conj()).real.sum(axis=0)
    points, above = tree.meter_points, tree.tops(Role.p_meter)[tree.parent[tree.meter_points]]
    is_head = (tree.role[points] == Role.p_meter) & (tree.role[above] == Role.source)
    beyond = (z[:, problem.meter_columns] - solution.detail(Detail.metered)[points].T) / problem.meter_units
    surplus_mw = beyond[:, is_head].sum(axis=1) if is_head.any() else np.nan * loss_mw
    return {"network_loss_mw": loss_mw[:, None], "head_surplus_mw": surplus_mw[:, None]}
