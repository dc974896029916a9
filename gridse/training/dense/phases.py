"""Meters whose phase label is wrong."""

import math

import torch
from torch import Tensor

from gridse.estimation.dense.model import Model
from gridse.estimation.layout import Layout
from gridse.estimation.tensors import wrapped
from gridse.tables.schema import PHASE_ANGLES_DEGREE, PHASES

NOMINAL_RAD = torch.tensor(list(PHASE_ANGLES_DEGREE.values()), dtype=torch.float64).deg2rad()
SAME_RAD = math.radians(10)
# Behind a delta-wye transformer a voltage follows two phases about alike, so another must be plainly the stronger.
CLEAR_RATIO = 2.0
# Drops below these are too small to tell by: at a node from a whole phase's load, and over a phase from one load.
LEAST_DROP_PU, LEAST_EFFECT_PU = 2e-3, 1e-4


def mislabelled(layout: Layout, model: Model, has_magnitude: Tensor, has_angle: Tensor) -> dict[int, str]:
    """The nodes that behave as another phase than their label's, with that phase."""
    if len({node.phase for node in layout.nodes}) < 2:
        return {}
    labels = torch.tensor([PHASES.index(str(node.phase)) for node in layout.nodes])
    twin, count = model.twin, len(labels)
    found, is_counted = labels.clone(), has_magnitude.clone()
    is_counted[list(layout.sources)] = False

    # A load lowers the voltages of its own phase most. Rows are loads, at their usual size; columns are nodes.
    sizes = (model.prior.scale * model.prior.is_read)[twin.sources :, None]
    drops_pu = -(sizes * model.sensitivity.jacobian[twin.sources :, :count]).unflatten(0, (2, -1)).sum(dim=0)
    on_phase = (labels[:, None] == torch.arange(len(PHASES))).double()
    meters = on_phase * is_counted[:, None]
    found[twin.loads] = _plainly(
        drops_pu @ meters / meters.sum(dim=0).clamp_min(1), labels[twin.loads], LEAST_EFFECT_PU
    )
    by_voltage = _plainly(drops_pu.T @ on_phase[twin.loads], labels, LEAST_DROP_PU)
    found = torch.where(is_counted & (by_voltage != labels), by_voltage, found)

    # An angle settles it: a third of a turn from where the feeder's usual transformer shift puts its label.
    if has_angle.any():
        usual_rad = wrapped(twin.frame_rad - NOMINAL_RAD[labels])[has_angle].round(decimals=2).mode().values
        gap_rad, nearest = wrapped(twin.frame_rad[:, None] - usual_rad - NOMINAL_RAD).abs().min(dim=1)
        found = torch.where(has_angle & (gap_rad < SAME_RAD) & (nearest != labels), nearest, found)
    return {index: PHASES[int(found[index])] for index in torch.nonzero(found != labels)[:, 0].tolist()}


def _plainly(drops_pu: Tensor, labels: Tensor, least_pu: float) -> Tensor:
    """For each row the phase with the largest drop, where that is plain; else its label."""
    (largest_pu, phase), own_pu = drops_pu.max(dim=1), drops_pu.gather(1, labels[:, None])[:, 0]
    return torch.where((largest_pu > least_pu) & (largest_pu > CLEAR_RATIO * own_pu), phase, labels)


def turned_frames(layout: Layout, frame_rad: Tensor, true_phases: dict[int, str], has_angle: Tensor) -> Tensor:
    """Without an angle reading, a node's frame came from its label; give it that of the phase that it is on."""
    frame_rad = frame_rad.clone()
    for index, phase in true_phases.items():
        if not has_angle[index]:
            turn_degree = PHASE_ANGLES_DEGREE[phase] - PHASE_ANGLES_DEGREE[str(layout.nodes[index].phase)]
            frame_rad[index] = wrapped(frame_rad[index] + math.radians(turn_degree))
    return frame_rad
