"""What can be overloaded: each conductor of the twin, and then each phase of each infeed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.estimator import Estimator
from gridse.model.problem import State
from gridse.tables.labels import TOTAL


@dataclass(frozen=True)
class Equipment:
    """Every array has an entry for each."""

    names: pd.DataFrame
    """`line`, on three phases `phase`, and `from_bus` and `to_bus`, of which the first is nearer to the source."""
    rated_mva: np.ndarray
    """The rated current, as a power at 1 pu; NaN if there is none."""
    ka_per_pu: np.ndarray
    signs: np.ndarray
    """From the power at a branch's own from end to the power away from the source."""
    sources: list[int]

    @classmethod
    def of(cls, estimator: Estimator, ratings: pd.DataFrame | None = None) -> "Equipment":
        """With the network's ratings, unless a ratings table has others."""
        problem, layout = estimator.twin.problem, estimator.layout
        grid, infeeds = problem.grid, [layout.nodes[source] for source in layout.sources]
        (near, far), none = grid.bus_labels(layout.nodes)[problem.tree.ends(grid)], np.full(len(infeeds), np.nan)
        names = pd.DataFrame(
            {
                "line": [*grid.labels, *(f"infeed at {node.bus}" for node in infeeds)],
                "phase": [*grid.branch_phases, *(node.phase for node in infeeds)],
                "from_bus": [*near, *(None for _ in infeeds)],
                "to_bus": [*far, *(node.bus for node in infeeds)],
            }
        )
        ka_per_pu, rated_mva = np.append(grid.ka_per_pu, none), np.append(grid.rated_ka / grid.ka_per_pu, none)
        if ratings is not None:
            given = _given_mva(names, ka_per_pu, ratings, estimator.meters())
            rated_mva = np.where(np.isnan(given), rated_mva, given)
        signs = np.where(problem.tree.is_reversed, -1, 1)
        return cls(names.drop(columns=["phase"] * layout.is_balanced), rated_mva, ka_per_pu, signs, [*layout.sources])

    def carried(self, states: Sequence[np.ndarray] | np.ndarray, flows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """`p_mw` and `q_mvar` away from the source, `vm_pu`, and the deviation of the current `i_pu_std`."""
        vm_pu, p_mw, q_mvar, p_std = (
            states[which][:, self.sources] for which in (State.vm_pu, State.p_mw, State.q_mvar, State.p_mw_std)
        )
        return {
            "p_mw": np.hstack([flows["p_mw"] * self.signs, -p_mw]),
            "q_mvar": np.hstack([flows["q_mvar"] * self.signs, -q_mvar]),
            "vm_pu": np.hstack([flows["from_pu"], vm_pu]),
            "i_pu_std": np.hstack([flows["i_pu_std"], p_std]),
        }

    def name(self, index: int) -> str:
        """In words."""
        row = self.names.iloc[index]
        return f"{row['line']} (phase {row['phase']})" if "phase" in row else row["line"]


def current_pu(carried: dict[str, np.ndarray]) -> np.ndarray:
    """From what `Equipment.carried` gives."""
    return np.hypot(carried["p_mw"], carried["q_mvar"]) / carried["vm_pu"]


def _given_mva(names: pd.DataFrame, ka_per_pu: np.ndarray, ratings: pd.DataFrame, meters: pd.DataFrame) -> np.ndarray:
    """A bus stands for its service transformer, or else for what feeds it. Of several ratings, the least holds."""
    conductors = names.groupby("line", sort=False).indices
    # OpenDSS ignores letter case, and its users write an element's class or leave it out.
    spellings = {line.casefold().removeprefix("transformer."): line for line in conductors}
    spellings |= {prefix + line.casefold(): line for line in conductors for prefix in ("line.", "")}
    spellings |= {line: line for line in conductors}
    feeding = dict(zip(names["to_bus"][::-1], names["line"][::-1], strict=True))
    feeding |= {bus: line for bus, line in zip(meters["bus"], meters["transformer"], strict=True) if line in conductors}
    feeding = {bus.casefold(): line for bus, line in feeding.items()} | feeding
    rated_mva, unknown, in_amps = np.full(len(names), np.nan), [], []
    for line, bus, mva, ka in ratings.itertuples(index=False):
        name, known = (bus, feeding) if pd.isna(line) else (line, spellings)
        if (label := known.get(name, known.get(name.casefold()))) is None:
            unknown += [] if re.fullmatch(TOTAL, name) else [name]
            continue
        own = conductors[label]
        if np.isnan(given := np.fmin(mva / len(own), ka / ka_per_pu[own])).any():
            in_amps.append(name)
        rated_mva[own] = np.fmin(rated_mva[own], given)
    faults = [
        f"the ratings name {listing(unknown)}, which the model lacks; use a branch of its branches table, or a bus"
    ] * bool(unknown)
    faults += [f"the model does not know the voltage level of {listing(in_amps)}; give that rating in kVA"] * bool(
        in_amps
    )
    if faults:
        raise InputError(*faults)
    return rated_mva
