"""Choose the sonar's depth for a high ratio in a target area. The sea is given: only the depth can be set."""

import torch
from torch import Tensor

from gridse.evaluation.scores import Record
from gridse.experiments import ocean
from gridse.experiments.comparison import Problem, seeds
from gridse.experiments.inverting import learned_ensemble
from gridse.experiments.options import Options
from gridse.inversion import UANA
from gridse.invertible import TwoWay, seeded

UNIT_DB = 50.0
AREA_PIXELS = (2, 3)
WISHED_GAIN_DB = 6.0
BEST = "best of all tried (by the simulator)"


def designs(dipdnn: TwoWay, problem: Problem, options: Options) -> list[Record]:
    """Each method's depth for some seas and areas, and the ratio that the simulator gives there."""
    count, seed = options.pick(3, 20, 100), seeds(options)[0]
    seas = torch.tensor(ocean.drawn_settings(count, seed + 1))  # not the seas of the data
    seas[:, 0] = 0.5
    with seeded(seed):
        areas = torch.stack([_area() for _ in range(count)])
    with torch.no_grad():
        wished = dipdnn(seas) + areas * WISHED_GAIN_DB / UNIT_DB
        trials = _at_depths(seas, torch.linspace(0, 1, 81).expand(count, -1))
        depths = {
            "mid-water": seas[:, 0],
            "inverse of a raised map": dipdnn.inverse(wished)[:, 0].clamp(0, 1),
            "search on the learned map": trials[0, _in_area(dipdnn(trials), areas).argmax(dim=1), 0],
        }
    depths["UANA"] = _by_uana(problem, seas, areas, options)
    even = torch.linspace(0, 1, options.pick(3, 9, 17)).expand(count, -1)
    tried = _at_depths(seas, torch.cat([torch.stack(list(depths.values()), dim=1), even], dim=1))
    ratios_db = _in_area(torch.tensor(ocean.maps_db(tried.flatten(0, 1).numpy())).unflatten(0, (count, -1)), areas)
    best_db = ratios_db.amax(dim=1)
    return [
        {"method": method, "task": task, "ratio_db": float(db), "shortfall_db": float(best_db[task] - db)}
        for method, by_task in [*zip(depths, ratios_db.T, strict=False), (BEST, best_db)]
        for task, db in enumerate(by_task)
    ]


def _by_uana(problem: Problem, seas: Tensor, areas: Tensor, options: Options) -> Tensor:
    """Ask for the most that the data has in the area, with the other pixels masked and the sea held."""
    x, y = problem.training
    ensemble = learned_ensemble(x, y, (64, 64), options.step_count(120, 1200, 16_000), seeds(options)[0], options)
    targets = torch.where(areas, y.amax(dim=0), torch.nan)
    uana = UANA(ensemble, alpha=0.1, beta=1.0, bounds=(0, 1), steps=25)
    return uana(targets, seas.index_fill(1, torch.tensor([0]), torch.nan)).x[:, 0].double().cpu()


def _area() -> Tensor:
    top, left = (int(torch.randint(size - part + 1, ())) for size, part in zip(ocean.PIXELS, AREA_PIXELS, strict=True))
    area = torch.zeros(ocean.PIXELS, dtype=torch.bool)
    area[top : top + AREA_PIXELS[0], left : left + AREA_PIXELS[1]] = True
    return area.flatten()


def _at_depths(seas: Tensor, depths: Tensor) -> Tensor:
    return torch.cat([depths[:, :, None].to(seas), seas[:, None, 1:].expand(-1, depths.shape[1], -1)], dim=2)


def _in_area(maps: Tensor, areas: Tensor) -> Tensor:
    return (maps * areas[:, None]).sum(dim=2) / areas.sum(dim=1, keepdim=True)
