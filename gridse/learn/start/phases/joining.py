"""Propose a tree and its phases at once, by joining the two subtrees that share most, until one is left."""

import numpy as np

from gridse.learn.start.phases.connections import BACK, STEPS

# A join is ranked by the impedance that it shows for sure: the estimate less so many deviations.
SURE_DEVIATIONS = 3.0


def joined(
    z_pu: np.ndarray,
    weights: np.ndarray,
    information: np.ndarray,
    coupling: np.ndarray,
    log_odds: np.ndarray,
    usual_z_pu: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The subtrees and phases of a `Model`. Each join also turns one side's phases to suit the other's.

    Args:
        z_pu: The slopes of each group's drop on each group's P and then Q, taken to err independently.
        weights: Of each group's drop.
        information: Of the two slopes on each load.
        coupling: As in `Model`.
        log_odds: What is known so far of each group's phase.
        usual_z_pu: The prior deviation of a shared impedance.
    """
    groups = len(z_pu)
    each = np.arange(groups)
    shapes = np.column_stack([coupling.real, coupling.imag])
    weighed = shapes @ information
    # For two subtrees, and the steps that the second's first group lies after the first's, in both directions.
    pulls = np.einsum("u,uiv,vsi->uvs", weights, z_pu.reshape(groups, 2, groups), weighed)
    curvatures = weights[:, None, None] * np.vecdot(weighed, shapes)
    pulls, curvatures = (one_way + one_way.swapaxes(0, 1)[..., BACK] for one_way in (pulls, curvatures))
    log_odds = log_odds.copy()
    is_top = np.ones(groups, dtype=bool)
    ranks = np.empty((groups, groups))
    steps = np.empty((groups, groups), dtype=int)

    def rank_joins(one: int) -> None:
        precisions = np.sqrt(curvatures[one] + 1 / usual_z_pu**2)
        deviations = pulls[one] / precisions
        known = (log_odds[one] + log_odds[:, STEPS[BACK]]).max(axis=2)
        best = (deviations * np.abs(deviations) / 2 + known).argmax(axis=1)
        sure_z_pu = ((deviations - SURE_DEVIATIONS) / precisions)[each, best]
        ranks[one] = ranks[:, one] = np.where(is_top & (each != one), sure_z_pu, -np.inf)
        steps[one] = best
        steps[:, one] = -best % 3

    for group in range(groups):
        rank_joins(group)
    members = np.eye(groups, dtype=bool)
    subtrees = list(members.copy())
    phases = np.zeros(groups, dtype=int)
    for _ in range(groups - 1):
        one, other = divmod(int(ranks.argmax()), groups)
        step = steps[one, other]
        phases[members[other]] += step
        members[one] |= members[other]
        subtrees.append(members[one].copy())
        log_odds[one] += np.roll(log_odds[other], -step)
        for sums in (pulls, curvatures):
            sums[one] += np.roll(sums[other], step, axis=1)
            sums[:, one] = sums[one][:, BACK]
        is_top[other] = False
        ranks[other] = ranks[:, other] = -np.inf
        rank_joins(one)
    return np.array(subtrees), (phases + log_odds[is_top].argmax()) % 3
