"""Fit the physics side of the model to a history."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gridse.estimation.dense.impedance_form import ImpedanceForm, real_form
from gridse.estimation.dense.model import Model
from gridse.estimation.dense.prior import Prior, fit_prior
from gridse.estimation.dense.sensitivity import Sensitivity
from gridse.estimation.dense.uncertainty import Growth
from gridse.estimation.layout import Layout
from gridse.estimation.tensors import Readings, column_means
from gridse.estimation.trust import Trust
from gridse.tables.conventions import SIGN_ADVICE, Conventions
from gridse.training.dense.few_angles import AnglePlan, with_phasor_meters
from gridse.training.dense.flows import WIDE_INPUTS, fit_flows
from gridse.training.dense.identify import flat_twin, identify
from gridse.training.dense.model_error import BLIND_STD_PU, fit_error
from gridse.training.dense.noise import InputNoise
from gridse.training.screening import explored

# The rounds of the rough fit and of the final one.
ROUNDS, WIDE_ROUNDS = (3, 6), (1, 4)


def fit_physics(layout: Layout, history: Readings, frame_rad: Tensor, rough: Model | None = None) -> Model:
    """The twin, the prior and the fit's uncertainty. A `rough` model says how filled gaps move the voltages."""
    nodes, sources = len(layout.nodes), torch.tensor(layout.sources)
    prior = fit_prior(history.x, len(sources))
    x, x_variance = prior.impute(history.x, history.x_variance)
    x = explored(x, column_means(history.x_variance.masked_fill(history.x.isnan(), math.nan)), len(sources))
    voltages, flows = history.y.tensor_split([2 * nodes], dim=1)
    voltage_variance, flow_variance = history.y_variance.tensor_split([2 * nodes], dim=1)
    start = flat_twin(frame_rad, sources, torch.tensor(layout.loads))
    if rough is None:
        noise = InputNoise(real_form(start.response, len(sources))[: len(sources)], x_variance[:, : len(sources)])
    else:
        noise = InputNoise(rough.sensitivity.modes[:, : 2 * nodes], x_variance @ rough.sensitivity.mode_shares)
        voltage_variance = voltage_variance + x_variance @ rough.sensitivity.rest_shares[:, : 2 * nodes]
    plan = AnglePlan.of(voltages, voltage_variance, sources)
    rounds = (WIDE_ROUNDS if x.shape[1] > WIDE_INPUTS else ROUNDS)[rough is not None]
    identified = identify(x, noise, plan.y, plan.y_variance, start, sources, rounds=rounds)
    if len(plan.meters):
        from_inputs = noise.variance @ noise.modes.square()
        identified = with_phasor_meters(identified, x, voltages, voltage_variance + from_inputs, plan.meters)

    position = {node: index for index, node in enumerate(layout.nodes)}
    flow_nodes = torch.tensor(
        [-1 if flow.node is None else position[flow.node] for flow in layout.flows], dtype=torch.long
    )
    shape = len(x), 3, len(layout.flows)
    fitted = fit_flows(identified, x_variance, flows.reshape(shape), flow_variance.reshape(shape), flow_nodes)
    has_voltmeter = ~voltages[:, :nodes].isnan().all(dim=0)
    has_voltmeter[sources] = prior.is_read[: len(sources)]
    error = fit_error(identified, fitted, torch.nonzero(~has_voltmeter)[:, 0], plan.borrowed_variance)
    # A further source's angle is known as well as the mean of its readings.
    offsets = nodes + sources[1:]
    error.own_variance[Growth.none, offsets] += (
        (voltage_variance / ~voltages.isnan())
        .reciprocal()
        .nansum(dim=0)
        .reciprocal()[offsets]
        .clamp_max(BLIND_STD_PU**2)
    )
    twin = _with_blind_rows(fitted.twin, identified.fitted, sources)
    return Model(
        twin, prior, Sensitivity.of(twin, prior, twin.flow_sizes(identified.drive)), error, Trust.none(2 * nodes)
    )


def _with_blind_rows(twin: ImpedanceForm, fitted: Tensor, sources: Tensor) -> ImpedanceForm:
    """A node that never had a voltmeter is taken for the average node."""
    blind = torch.ones(len(twin.response), dtype=torch.bool)
    blind[fitted], blind[sources] = False, False
    return replace(twin, response=torch.where(blind[:, None, None], twin.response[fitted].mean(dim=0), twin.response))


def flipped_history_faults(twin: ImpedanceForm, prior: Prior, jacobian: Tensor, conventions: Conventions) -> list[str]:
    """Consumption lowers the voltage, most of all at its own bus, and a feeder mostly consumes."""
    p_inputs = slice(twin.sources, twin.sources + len(twin.loads))
    with_total = torch.linalg.inv(prior.precision)[:, p_inputs].sum(dim=1)
    rises = (with_total @ jacobian[:, twin.loads]).mean() > 0
    by_load = jacobian[p_inputs, twin.loads] * (prior.scale * prior.is_read)[p_inputs, None]
    rises_most_there = by_load.trace() > by_load.mean(dim=1).sum()
    # A regulator can raise all voltages with the load, and PV can exceed it, so each sign alone proves nothing.
    if conventions.sign is None and int(rises) + int(rises_most_there) + int(prior.mean[p_inputs].sum() < 0) >= 2:
        return [f"voltages rise with consumption, so all signs look flipped: {SIGN_ADVICE}"]
    return []
