"""A model as the fields of `native/model.h`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gridse.estimation.dense import verdict
from gridse.estimation.dense.alarms import ALARM_SIGMAS
from gridse.estimation.dense.bad_data import possible_range
from gridse.estimation.dense.methods import NO_SOLUTION_PU
from gridse.estimation.dense.model import Model
from gridse.estimation.dense.prior import TAIL_DEGREES, WEAK_SHARE
from gridse.estimation.dense.tuning import STD_RANGE, StdRules
from gridse.estimation.dense.uncertainty import FAR_LEVERAGE, FAR_MARGIN, Growth
from gridse.estimation.envelope import Envelope
from gridse.estimation.layout import Layout

TOLERANCE_PU = 3e-6
MOST_STEPS = 16


class Affine(NamedTuple):
    """`values @ matrix + offset`."""

    matrix: Tensor
    offset: Tensor | None = None


def kernel_fields(layout: Layout, model: Model, envelope: Envelope) -> dict[str, Any]:
    """Counts, numbers, tensors and affine maps, by their names in the kernel."""
    prior, columns = model.prior, torch.cat([layout.input_columns, layout.output_columns])
    rules, (lowest, highest) = StdRules.of(layout).rows(columns.clamp_min(0)), possible_range(model)
    return {
        "inputs": len(layout.inputs),
        "outputs": len(layout.outputs),
        "read_inputs": int(prior.is_read.sum()),
        "columns": columns,
        "std_share": rules.share,
        "std_floor": rules.floor,
        "least_std": rules.least,
        "lowest": lowest,
        "highest": highest,
        "is_read": prior.is_read,
        "mean": prior.mean,
        "scale": prior.scale,
        "sharpness": prior.precision.diagonal(),
        "precision": Affine(prior.precision),
        "precision_root": Affine(torch.linalg.cholesky(prior.precision)),
        "centre": envelope.centre,
        "reach": envelope.reach,
        "farthest": envelope.distance,
        **_branches(model),
        **_errors(model),
        **_constants(),
    }


def _branches(model: Model) -> dict[str, Any]:
    twin, inverse, trust = model.twin, model.analytic, model.trust
    return {
        "sources": twin.sources,
        "loads": len(twin.loads),
        "nodes": len(twin.response),
        "flows": len(twin.flow_nodes),
        "load_nodes": twin.loads,
        "flow_nodes": twin.flow_nodes,
        "ka_per_pu": twin.flow_ka_per_pu,
        "frame_rad": twin.frame_rad,
        "start_pu": twin.solve(model.prior.mean[None])[0] @ twin.to_loads,
        "to_loads": Affine(twin.to_loads),
        "to_outputs": Affine(twin.to_outputs),
        "layers": len(inverse.kinks),
        "dipdnn_centre": inverse.centre,
        "kinks": inverse.kinks,
        "gains": inverse.gains,
        "roundings": inverse.roundings,
        "dipdnn": [Affine(*layer) for layer in zip(inverse.matrices, inverse.offsets, strict=True)],
        "linear": Affine(inverse.linear, inverse.offset),
        "into": Affine(inverse.into),
        "out": Affine(inverse.out),
        "to_trusted": Affine(trust.directions.T * trust.shares),
        "from_trusted": Affine(trust.directions),
    }


def _errors(model: Model) -> dict[str, Any]:
    error, sensitivity, shared, count = model.error, model.sensitivity, model.shared_factors, model.voltages
    growths = functional.one_hot(error.factor_growth, len(Growth)).T.to(shared)
    by_growth = error.own_variance + growths @ error.factors.square()
    first, second = torch.tril_indices(len(shared), len(shared))
    pairs, slopes = (shared[first] * shared[second])[:, :count], sensitivity.jacobian[:, :count]
    return {
        "factors": len(shared),
        # A triangle gives the same lengths, for half the work.
        "leverage": [Affine(torch.linalg.qr(root.T, mode="r")[1].T) for root in error.leverage.unbind(dim=1)],
        "local_variance": error.local_variance,
        "mean_current": error.mean_current,
        "noise_to_own": Affine(torch.cat([sensitivity.rest_shares, error.own_variance])),
        "noise_to_factors": Affine(torch.block_diag(sensitivity.mode_shares, growths)),
        "noise_to_voltages": Affine(torch.cat([slopes.square(), by_growth[:, :count]])),
        "shared": shared,
        "to_pull": Affine(shared[:, :count].T),
        "to_information": Affine(pairs.T),
        "from_amplitudes": Affine(shared[:, :count]),
        "from_covariance": Affine(pairs * (1 + (first != second))[:, None]),
        "jacobian": sensitivity.jacobian,
        "to_push": Affine(slopes.T),
        "to_alone": Affine(slopes.T.square()),
    }


def _constants() -> dict[str, Any]:
    return {
        "most_steps": MOST_STEPS,
        "tolerance_pu": TOLERANCE_PU,
        "weak_share": WEAK_SHARE,
        "tail_degrees": TAIL_DEGREES,
        "far_leverage": FAR_LEVERAGE,
        "far_margin": FAR_MARGIN,
        "largest_std": STD_RANGE[1],
        "no_solution_pu": NO_SOLUTION_PU,
        "log_odds_of_junk": verdict.LOG_ODDS_OF_JUNK,
        "junk_voltage_pu": verdict.JUNK_VOLTAGE_PU,
        "junk_power_scales": verdict.JUNK_POWER_SCALES,
        "least_evidence": verdict.LEAST_EVIDENCE,
        **{f"alarm_{name}": sigmas for name, sigmas in ALARM_SIGMAS.items()},
        **{f"suspect_{name}": sigmas for name, sigmas in verdict.SUSPECT_SIGMAS.items()},
    }
