"""What PV plants should do to bring a snapshot's voltages within limits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gridse.errors import InputError, listing
from gridse.estimator import Estimator
from gridse.inversion.within import Cheapest, cheapest_within
from gridse.model.layout import Layout
from gridse.studies.change import Response
from gridse.tables.conventions import Conventions
from gridse.tables.places import node_table
from gridse.tables.readings import parse_readings
from gridse.tables.schema import Deviations, Limits, Node, Status
from gridse.tables.snapshots import Snapshots

TOLERANCE_PU = 1e-5
CURTAILMENT_COST = 10.0


@dataclass(frozen=True)
class Plant:
    """What a PV plant can do now: its output, which can be curtailed, and the reactive power that it has to spare."""

    output_mw: float
    reactive_mvar: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.output_mw < math.inf and 0 <= self.reactive_mvar < math.inf):
            raise InputError(f"a plant's output and reactive power must be finite and not negative: {self}")


@dataclass(frozen=True)
class Proposal:
    """The actions, and the voltages that should follow."""

    actions: pd.DataFrame
    """By plant: `curtail_mw`, and `absorb_mvar`, which is negative for an injection. Both add to its consumption."""
    voltages: pd.DataFrame
    """By node: `vm_pu_before`, `vm_pu` and `vm_pu_std`."""
    holds: bool
    """Whether every voltage's bar ends inside the limits. If not, the actions are those that come nearest."""
    status: Status
    """The snapshot's. A `suspect` one never holds."""


@torch.no_grad()
def propose(
    estimator: Estimator,
    snapshot: pd.DataFrame | Snapshots,
    plants: Mapping[str | tuple[str, str], Plant],
    *,
    vm_min_pu: float = Limits.low_pu,
    vm_max_pu: float = Limits.high_pu,
    sigmas: float = 3.0,
    curtailment_cost: float = CURTAILMENT_COST,
    deviations: Deviations | None = None,
    conventions: Conventions | None = None,
) -> Proposal:
    """The least reactive power and curtailment that keep every voltage `sigmas` deviations inside the limits.

    `snapshot` holds the readings of one instant. `plants` are by bus, where they share its phases evenly, or by
    (bus, phase). One MW of curtailment costs as much as `curtailment_cost` Mvar.
    """
    limits, layout = Limits(vm_min_pu, vm_max_pu), estimator.layout
    if not (0 <= sigmas < math.inf and 0 < curtailment_cost < math.inf):
        raise InputError("sigmas must not be negative, and the curtailment's cost must be positive")
    if not isinstance(snapshot, Snapshots):
        snapshot = estimator.checked(*parse_readings(snapshot), conventions=conventions)
    if len(snapshot) != 1:
        raise InputError(f"a proposal is for one instant, but the readings have {len(snapshot):,}")
    effects = _effects(layout, list(plants))
    now, response = estimator.assess(snapshot, deviations=deviations).estimate, Response(estimator)

    def predict(actions: Tensor) -> tuple[Tensor, Tensor]:
        after = response.predicted(now, (actions @ effects).numpy()).estimate
        return torch.tensor(np.where(np.isnan(after.p_mw), np.nan, after.vm_pu)), torch.tensor(after.vm_pu_std) ** 2

    found = cheapest_actions(predict, list(plants.values()), limits, sigmas, curtailment_cost)
    curtailed, absorbed, injected = found.x.view(3, -1).numpy()
    actions = node_table(
        [Node(str(place[0]), place[1]) if isinstance(place, tuple) else Node(str(place)) for place in plants]
    )
    voltages = node_table(layout.nodes).assign(
        vm_pu_before=now.vm_pu[0], vm_pu=found.mean.numpy(), vm_pu_std=found.std.numpy()
    )
    status = Status(now.status[0])
    actions = actions.assign(curtail_mw=curtailed, absorb_mvar=absorbed - injected)
    return Proposal(actions, voltages, found.is_within and status != Status.suspect, status)


def cheapest_actions(
    predict: Callable[[Tensor], tuple[Tensor, Tensor]],
    plants: list[Plant],
    limits: Limits,
    sigmas: float,
    curtailment_cost: float = CURTAILMENT_COST,
) -> Cheapest:
    """Each plant's curtailment, then absorption, then injection, from which `predict` gives means and variances."""
    most = torch.tensor([(p.output_mw, p.reactive_mvar, p.reactive_mvar) for p in plants], dtype=torch.float64)
    costs = most.new_tensor([curtailment_cost, 1, 1]).repeat_interleave(len(plants))
    bounds_pu = (limits.low_pu, limits.high_pu)
    return cheapest_within(predict, bounds_pu, most.T.flatten(), costs, sigmas=sigmas, tolerance=TOLERANCE_PU)


def _effects(layout: Layout, places: list[str | tuple[str, str]]) -> Tensor:
    """From each plant's curtailment, then absorption, then injection, to the change of the inputs."""
    loads = [layout.nodes[index] for index in layout.loads]
    wanted = [tuple(str(part).strip() for part in (p if isinstance(p, tuple) else (p,))) for p in places]
    if not wanted or len(set(wanted)) < len(wanted):
        raise InputError("name at least one plant, and each only once")
    shares = torch.tensor(
        [
            [(node.bus, node.phase)[: len(place)] == (place[0], *map(str.lower, place[1:])) for node in loads]
            for place in wanted
        ]
    ).double()
    if unknown := [place for place, row in zip(places, shares, strict=True) if not row.any()]:
        raise InputError(f"the model knows no load or generation at {listing(unknown)}")
    shares, none = shares / shares.sum(dim=1, keepdim=True), torch.zeros_like(shares)
    powers = torch.cat([torch.cat(pair, dim=1) for pair in ((shares, none), (none, shares), (none, -shares))])
    return torch.nn.functional.pad(powers, (len(layout.sources), 0))
