"""A dense twin to and from its stored arrays."""

from typing import Any

import torch

from gridse.estimation.dense.analytic_inverse import AnalyticInverse
from gridse.estimation.dense.forward import Forward
from gridse.estimation.dense.impedance_form import ImpedanceForm
from gridse.estimation.dense.model import Model
from gridse.estimation.dense.prior import Prior
from gridse.estimation.dense.sensitivity import Sensitivity
from gridse.estimation.dense.twin import DenseTwin
from gridse.estimation.dense.uncertainty import ModelError
from gridse.estimation.envelope import Envelope
from gridse.estimation.layout import Layout
from gridse.estimation.trust import Trust
from gridse.invertible.narrow import NarrowDipDNN
from gridse.storage.schema import Arrays, require

# For each part, the stored name of each of its fields. A rename in the code changes only the left side.
FIELDS: dict[type, dict[str, str]] = {
    ImpedanceForm: {
        "response": "twin.response",
        "frame_rad": "twin.frame_rad",
        "loads": "twin.loads",
        "flow_response": "twin.flow_response",
        "flow_nodes": "twin.flow_nodes",
        "flow_ka_per_pu": "twin.flow_ka_per_pu",
    },
    Prior: {
        "mean": "prior.mean",
        "precision": "prior.precision",
        "scale": "prior.scale",
        "is_source": "prior.is_source",
        "is_read": "prior.is_read",
    },
    Sensitivity: {
        "jacobian": "sensitivity.jacobian",
        "centre": "sensitivity.centre",
        "modes": "sensitivity.modes",
        "mode_shares": "sensitivity.mode_shares",
        "rest_shares": "sensitivity.rest_shares",
    },
    ModelError: {
        "factors": "error.factors",
        "factor_growth": "error.factor_growth",
        "own_variance": "error.own_variance",
        "leverage": "error.leverage",
        "local_variance": "error.local_variance",
        "mean_current": "error.mean_current",
        "local_columns": "error.local_columns",
    },
    Forward: {"mean_drive": "forward.mean_drive", "gain": "forward.gain"},
    Envelope: {"centre": "envelope.centre", "reach": "envelope.reach", "distance": "envelope.distance"},
}


def dense_arrays(twin: DenseTwin) -> Arrays:
    """By their stored names."""
    model = twin.parts
    parts = model.twin, model.prior, model.sensitivity, model.error, twin.forward, twin.envelope
    return {name: getattr(part, field).numpy() for part in parts for field, name in FIELDS[type(part)].items()}


def dense_twin(layout: Layout, arrays: Arrays, trust: Trust, dipdnn: NarrowDipDNN) -> DenseTwin:
    """From arrays that fit the schema."""

    def part(kind: type) -> Any:
        return kind(**{field: torch.tensor(arrays[name]) for field, name in FIELDS[kind].items()})

    require(tuple(arrays["twin.loads"]) == layout.loads, "twin.loads must be the load nodes")
    model = Model(
        twin=part(ImpedanceForm),
        prior=part(Prior),
        sensitivity=part(Sensitivity),
        error=part(ModelError),
        trust=trust,
        inverse=AnalyticInverse.of(dipdnn),
    )
    return DenseTwin(layout, model, part(Forward), part(Envelope))
