"""The designs for a target that trade misfit against uncertainty."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gridse.errors import require
from gridse.inversion.arrays import Box, Goals
from gridse.inversion.inverter import Objective
from gridse.inversion.surrogate import as_surrogate


@dataclass(frozen=True)
class Front:
    """By rising misfit, and so by falling weighted uncertainty."""

    x: Tensor
    misfit: Tensor
    uncertainty: Tensor


@torch.no_grad()
def pareto_front(
    surrogate: nn.Module,
    target: Any,
    fixed: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 10.0,
    bounds: Box | None = None,
    population: int = 100,
    generations: int = 100,
    seed: int = 0,
) -> Front:
    """By pymoo's NSGA-II, inside `bounds` or the data's box. Each generation is one batch."""
    require("pymoo", "experiments", "the Pareto front")
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.problem import Problem
    from pymoo.optimize import minimize

    surrogate = as_surrogate(surrogate, bounds)
    goal, objective = Goals.of(target, fixed, surrogate.x_centre, surrogate.y_centre), Objective(surrogate, alpha, beta)
    if len(goal.targets) != 1:
        raise ValueError("a front is for one target")
    low, high = (torch.as_tensor(end).to(surrogate.x_low) for end in bounds or (surrogate.x_low, surrogate.x_high))

    def designs(shares: np.ndarray) -> Tensor:
        return goal.held(low + torch.tensor(shares).to(low) * (high - low))

    class TradeOff(Problem):
        def _evaluate(self, shares: np.ndarray, out: dict[str, Any], *_: Any, **__: Any) -> None:
            out["F"] = torch.stack(objective.parts(designs(shares), goal), dim=1).double().cpu().numpy()

    problem = TradeOff(n_var=len(surrogate.x_centre), n_obj=2, xl=0.0, xu=1.0)
    result = minimize(problem, NSGA2(pop_size=population), ("n_gen", generations), seed=seed)
    order = result.F[:, 0].argsort()
    return Front(designs(result.X[order]), *torch.tensor(result.F[order]).T)
