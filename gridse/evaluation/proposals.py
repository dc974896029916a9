"""Check proposals against the true network."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gridse.estimator import Estimator
from gridse.evaluation.scores import Record, Voltages
from gridse.inversion.within import Cheapest
from gridse.network.feeder import Feeder
from gridse.progress import track
from gridse.simulation.batch_flow import solve_batch
from gridse.simulation.operation import Operation, operate
from gridse.simulation.powerflow import node_consumption, ratings, solve_by_runpp
from gridse.simulation.simulate import Simulation, balanced
from gridse.studies.proposal import CURTAILMENT_COST, Plant, cheapest_actions, propose
from gridse.tables.schema import Limits

# Of a plant's largest output: what IEEE 1547 asks an inverter to be able to absorb.
REACTIVE_SHARE = 0.44


def check_proposals(
    estimator: Estimator, simulation: Simulation, limits: Limits, *, sigmas: float = 3.0
) -> Iterator[Record]:
    """For each hour out of limits: propose from its smart meters, and apply the actions in pandapower."""
    feeder, readings = balanced(simulation.feeder, "This check"), simulation.read("smart")
    year = operate(ratings(feeder), simulation.scenario)
    largest_mw, buses = year.pv_mw.max(axis=0), np.array(ratings(feeder).load_buses)
    has_pv, vm_pu = largest_mw > 0, Voltages.read(simulation.exact, estimator.nodes).vm_pu
    for row in track(np.flatnonzero(limits.violated(vm_pu).any(axis=1)).tolist(), "Checking proposals"):
        hour = year.rows(year.timestamps == readings.timestamps[row])
        plants = list(map(Plant, hour.pv_mw[0, has_pv], REACTIVE_SHARE * largest_mw[has_pv]))
        proposal = propose(
            estimator,
            readings.rows(slice(row, row + 1)),
            dict(zip(buses[has_pv], plants, strict=True)),
            vm_min_pu=limits.low_pu,
            vm_max_pu=limits.high_pu,
            sigmas=sigmas,
        )
        curtail_mw, absorb_mvar = proposal.actions[["curtail_mw", "absorb_mvar"]].to_numpy().T
        after_pu = np.abs(solve_by_runpp(feeder, _acted(hour, has_pv, (curtail_mw + 1j * absorb_mvar)[None])).v_pu)
        best = _with_true_network(feeder, hour, has_pv, plants, limits)
        yield {
            "promised": proposal.holds,
            "held": not limits.violated(after_pu).any(),
            "has_solution": best.is_within,
            "cost": CURTAILMENT_COST * curtail_mw.sum() + np.abs(absorb_mvar).sum(),
            "least_cost": float(best.x.view(3, -1).sum(dim=1) @ best.x.new_tensor([CURTAILMENT_COST, 1, 1])),
        }


def _acted(hour: Operation, has_pv: np.ndarray, more_mva: np.ndarray) -> Operation:
    """The hour, once for each row of further consumption at the plants."""
    hours = hour.rows(np.zeros(len(more_mva), dtype=int))
    load_mva = hours.load_mva.copy()
    load_mva[:, has_pv] += more_mva
    return replace(hours, load_mva=load_mva)


def _with_true_network(
    feeder: Feeder, hour: Operation, has_pv: np.ndarray, plants: list[Plant], limits: Limits
) -> Cheapest:
    """The cheapest actions for one who knows the network and the state exactly."""

    def predict(actions: Tensor) -> tuple[Tensor, Tensor]:
        curtail_mw, absorb_mvar, inject_mvar = np.split(actions.numpy(), 3, axis=1)
        hours = _acted(hour, has_pv, curtail_mw + 1j * (absorb_mvar - inject_mvar))
        vm_pu = torch.tensor(np.abs(solve_batch(feeder.network, node_consumption(feeder, hours), hours.source_vm_pu)))
        return vm_pu, torch.zeros_like(vm_pu)

    return cheapest_actions(predict, plants, limits, sigmas=0)
