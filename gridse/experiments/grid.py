"""State estimation as the DipDNN paper poses it: from voltages to injections and back, on exact data."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandapower.networks
import torch
from torch import Tensor

from gridse.evaluation.scores import Record
from gridse.experiments.comparison import (
    ERRORS,
    PAPER,
    PROTOCOL,
    Problem,
    beside_paper,
    compare,
    cost_table,
    error_plot,
    regression,
    seeds,
)
from gridse.experiments.options import Options
from gridse.experiments.post_step import PostStepDipDNN
from gridse.experiments.sizes import Build, matched, models
from gridse.experiments.summary import mean, page, table, where
from gridse.invertible import DipDNN, LeakyCoupling, Recipe, TwoWay
from gridse.invertible.linear import Pair
from gridse.model.layout import Layout
from gridse.pages.charts import curves
from gridse.pages.page import Block, Page, Plot
from gridse.progress import log
from gridse.simulation.scenario import Scenario
from gridse.simulation.simulate import Simulation, simulate
from gridse.tables.schema import VOLTAGES
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span, validation_rows

# The paper's forward and inverse MSE.
PUBLISHED = {
    "bus8": {"autoencoder": (2e-5, 6e-5), "NICE": (4e-5, 7e-5), "i-ResNet": (1e-5, 7e-6), "DipDNN": (2e-5, 2e-6)},
    "ieee123": {
        "autoencoder": (1.1e-4, 1.9e-4),
        "NICE": (9e-5, 2e-4),
        "i-ResNet": (1.2e-4, 1e-4),
        "DipDNN": (1.2e-4, 1e-5),
    },
}
# The inverse is what the task asks for.
FORWARD_WEIGHT = 0.03
# Steps are cheap on a small feeder.
STEP_FACTORS = {"bus8": 5}
COMPARABLE = (
    "Only roughly comparable with the paper, which states neither its units nor its 8-bus case. Here the data is "
    "synthetic and exact; inverse errors are in pu and radians, and forward errors in MW and Mvar."
)
ABLATED = (
    "Plain training is untied. The variant with post-step correction trains as the paper does, untied and with sharp "
    "corners, and is to be read against the one that is plain and sharp. So does the variant as the paper reads, "
    "which also has a slope of 0.2, only standardised ends, and only the forward loss."
)


def run(options: Options) -> Page:
    """All four models on three feeders, and ablations on the second. Each seed simulates a year of its own."""
    steps = options.step_count(25, 400, 12_000)
    scenario = Scenario(hours=options.sample_count(1700, 8760, 8760), noise=0)
    feeders = ["bus8", "ieee123", "Oberrhein"][: options.pick(2, 3, 3)]
    records, ablations, headline, verdict = [], [], [], []
    sections: dict[str, list[Block]] = {}
    for name in feeders:
        log.info("Feeder %s", name)
        feeder = pandapower.networks.mv_oberrhein() if name == "Oberrhein" else name
        problems = []
        for seed in seeds(options):
            year = simulate(feeder, replace(scenario, seed=seed))
            problems.append(_problem(year))
        problem = problems[0]
        recipe = Recipe(steps * STEP_FACTORS.get(name, 1), forward_weight=FORWARD_WEIGHT, own_units=True)
        found = compare(problems, models(), recipe, options)
        here = [{"feeder": name} | record for record in found.records + regression(problems, options)]
        here = beside_paper(where(here, case="held-out"), PUBLISHED.get(name, {})) + where(here, case="3x PV")
        records += here
        headline.append(table(name, here, ["case", "model"], {**ERRORS, **PAPER}))
        headline.append(cost_table(here, f"Weights and times on {name}"))
        plots = [error_plot(f"Errors, {case}", where(here, case=case)) for case in problem.cases]
        sections[name] = [[*plots, _node_plot(found.models, problem.cases["3x PV"], len(year.feeder.source_buses))]]
        verdict.append(_verdict(name, here))
        if name == options.pick("bus8", "ieee123", "ieee123"):
            ablations = where(here, model="DipDNN") + _ablations(problems, recipe, options)
            ablations.sort(key=lambda record: record["case"] != "held-out")
            headline.append(table(f"Ablations on {name}", ablations, ["case", "model"], ERRORS))
            sections["Ablations"] = [
                ABLATED,
                cost_table(ablations),
                [error_plot(f"Errors, {case}", where(ablations, case=case)) for case in problem.cases],
            ]
    results = {"data": "synthetic", "steps": steps, "scores": records, "ablations": ablations}
    return page("The four models on the grid", options, [*verdict, PROTOCOL, COMPARABLE], headline, sections, **results)


def _problem(year: Simulation) -> Problem:
    span = Span.of(year.exact.timestamps)
    layout, held_out = (
        Layout.of(year.read("phasor").channels, year.feeder.source_buses),
        span.held_out(year.exact.timestamps),
    )
    stressed = simulate(year.feeder, replace(year.scenario, pv_scale=3), only=span.held_out)
    seen = year.exact.rows(~held_out)
    checks = validation_rows(seen.timestamps)
    cases = {"held-out": _pair(layout, year.exact.rows(held_out)), "3x PV": _pair(layout, stressed.exact)}
    return Problem(_pair(layout, seen.rows(~checks)), _pair(layout, seen.rows(checks)), cases)


def _pair(layout: Layout, states: Snapshots) -> Pair:
    """(Source magnitudes, magnitudes and angles at the loads) and (source magnitudes, P, Q)."""
    at_loads = [
        layout.outputs[index * len(layout.nodes) + node] for index in range(len(VOLTAGES)) for node in layout.loads
    ]
    x = states.select([*layout.inputs[: len(layout.sources)], *at_loads]).values
    x[:, -len(layout.loads) :] = np.radians(x[:, -len(layout.loads) :])
    return torch.tensor(x), torch.tensor(states.select(layout.inputs).values)


def _ablations(problems: list[Problem], recipe: Recipe, options: Options) -> list[Record]:
    plain, sharp = replace(recipe, tied=False), partial(DipDNN, rounded=False)
    variants: dict[str, tuple[Build, Recipe]] = {
        "sharp corners": (sharp, recipe),
        "plain training": (DipDNN, plain),
        "plain and sharp": (sharp, plain),
        "post-step correction": (PostStepDipDNN, plain),
        "with the penalty": (DipDNN, replace(recipe, penalty=0.1)),
        "not preconditioned": (DipDNN, replace(recipe, precondition=False)),
        "as the paper reads": (partial(DipDNN, slope=0.2), replace(plain, precondition=False, inverse_weight=0)),
        "two Leaky couplings": (matched(LeakyCoupling), recipe),
        # A pair of these layers has half the weights of a block.
        "those, compressed": (partial(LeakyCoupling, depth=8, compressed=True), recipe),
    }
    runs = (compare(problems, {name: build}, how, options) for name, (build, how) in variants.items())
    return [record for one in runs for record in one.records]


@torch.no_grad()
def _node_plot(trained: dict[str, TwoWay], pair: Pair, sources: int) -> Plot:
    def by_node(values: Tensor) -> tuple[Tensor, Tensor]:
        squared = (values - pair[0])[:, sources:].square().unflatten(1, (2, -1)).sum(dim=1)
        return torch.arange(squared.shape[1]), squared.mean(dim=0).sqrt()

    named = {name: by_node(model.inverse(pair[1])) for name, model in trained.items()}
    return curves("Error of the inverse at each load, 3x PV", named, ("load", "RMS error [pu]"), yaxis_type="log")


def _verdict(feeder: str, records: list[Record]) -> str:
    parts = []
    for case in ("held-out", "3x PV"):
        by_model = {r["model"]: mean(records, "inverse_mse", case=case, model=r["model"]) for r in records}
        best = min(by_model, key=by_model.__getitem__)
        rival = "the lowest" if best == "DipDNN" else f"{best} wins with {by_model[best]:.1e}"
        parts.append(f"{by_model['DipDNN']:.1e} {case} ({rival})")
    return f"{feeder}: the DipDNN's inverse MSE is {' and '.join(parts)}."
