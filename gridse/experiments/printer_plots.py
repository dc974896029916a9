"""The pictures of the printer experiment."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from gridse.errors import missing_extra
from gridse.evaluation.scores import Record
from gridse.experiments import inks
from gridse.experiments.inverting import Simulator
from gridse.experiments.options import Options
from gridse.experiments.summary import where
from gridse.inversion import Ensemble, Inverter, pareto_front
from gridse.invertible import seeded
from gridse.pages.charts import curves, gallery, lines
from gridse.pages.page import Plot
from gridse.progress import log

PICTURED = ("NA", "NA + boundary", "UANA", "tandem", "UA-tandem")


@torch.no_grad()
def uncertainty_plot(ensemble: Ensemble, data: str) -> Plot:
    """Both variances along the light-cyan axis, averaged over mixtures of the other inks."""
    with seeded(0):
        densities, others = torch.linspace(-0.5, 1.5, 81), inks.mixtures(30)
    x = others.repeat(len(densities), 1, 1)
    x[:, :, inks.LIGHT_CYAN] = densities[:, None]
    found = ensemble.predict(x.flatten(0, 1).to(ensemble.x_centre))
    named = {
        name: (densities, getattr(found, name).view(len(x), -1).mean(dim=1).cpu())
        for name in ("aleatoric", "epistemic")
    }
    return curves(f"Uncertainty, {data} data", named, ("light cyan", "variance"), yaxis_type="log")


def reproduction(methods: Mapping[str, Inverter], simulate: Simulator, options: Options) -> Plot:
    """A painting, and what the printer makes of each method's inks. Below, the light cyan that they use."""
    side = options.pick(8, 24, 64)
    wanted = inks.painting(side)
    designs = [methods[name](wanted).x.double().cpu() for name in PICTURED]
    with seeded(0):
        prints = inks.colours(torch.stack([wanted, *map(simulate, designs)]))
    light_cyan = torch.stack([torch.full_like(designs[0], torch.nan), *designs])[:, :, [inks.LIGHT_CYAN] * 3]
    rows = {"print": prints, "light cyan": 1 - light_cyan.clamp(0, 1) * torch.tensor([1, 0.3, 0.1])}
    title = f"On the noisy printer: the painting, {', '.join(PICTURED)}"
    return gallery(title, {name: values.unflatten(1, (side, side)) for name, values in rows.items()})


def front_plot(ensemble: Ensemble, targets: Tensor, weights: tuple[float, float], options: Options) -> list[Plot]:
    """The Pareto fronts of a few targets, where pymoo is installed."""
    if find_spec("pymoo") is None:
        log.warning(missing_extra("experiments", "The Pareto front is left out, since it"))
        return []
    size = {"population": options.pick(20, 80, 1000), "generations": options.pick(10, 100, 100)}
    fronts = (
        pareto_front(ensemble, target, alpha=weights[0], beta=weights[1], bounds=(0, 1), **size)
        for target in targets[: options.pick(2, 6, 12)]
    )
    named = {f"target {i + 1}": (front.misfit, front.uncertainty) for i, front in enumerate(fronts)}
    scales: dict[str, Any] = {"xaxis": {"type": "log", "exponentformat": "e"}, "yaxis_type": "log"}
    return [curves("Pareto fronts, standard data", named, ("misfit", "weighted uncertainty"), **scales)]


def ablation_plots(ablations: list[Record]) -> list[Plot]:
    """The true error against each weight, and against the ensemble's size."""
    return [
        lines(
            f"By {name}", where(ablations, changed=name), "value", "true_error", "data", (axis, "true error"), logs="xy"
        )
        for name, axis in (("alpha", "alpha / tuned"), ("beta", "beta / tuned"), ("members", "members"))
    ]
