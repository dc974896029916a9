"""A queue of requests for PV and load, each judged on top of those that were accepted before it."""

import numpy as np
import pandas as pd

from gridse.progress import track
from gridse.studies.headroom import KINDS, Headroom
from gridse.tables.schema import SIGMAS_95

# From the best to the worst. A request gets the worse of those of its PV and its load.
ANSWERS = ("yes", "unsure", "no")
# So many limits, which a request brings nearest, are followed in the snapshots where each is tightest.
FOLLOWED = 8


def judged(headroom: Headroom, applications: pd.DataFrame) -> pd.DataFrame:
    """The applications with `fits`, the part of each that surely fits, and the `limit` that stops more.

    An accepted request counts only where it does harm, since its customer may be away or its plant off.
    """
    bounds, rows = headroom.bounds, []
    for request, loads in zip(
        track(applications.to_dict("records"), "Judging"), bounds.loads_of(applications), strict=True
    ):
        shares, after = np.isin(np.arange(len(bounds.loads)), loads)[None] / len(loads), headroom
        row, worst = dict.fromkeys(("fit_pv_kw", "fit_load_kw"), np.nan), (-1, -np.inf, "")
        for kind in (kind for kind in KINDS if not np.isnan(request[f"{kind}_kw"])):
            size_mw, low_mw, high_mw, binding = after.capacities(kind, shares)[:, 0]
            asked_mw = request[f"{kind}_kw"] / 1000
            answer = int(asked_mw > low_mw) + int(asked_mw > high_mw)
            row[f"fit_{kind}_kw"] = min(request[f"{kind}_kw"], np.floor(1e6 * low_mw) / 1000)
            worst = max(worst, (answer, asked_mw / (size_mw + 1e-12), after.name(kind, int(binding))))
            after = _with(after, kind, min(asked_mw, low_mw) * shares, int(binding))
        rows.append({"fits": ANSWERS[worst[0]], **row, "limit": worst[2]})
        headroom = headroom if worst[0] else after
    table = pd.concat([applications, pd.DataFrame(rows)], axis=1)
    return table if table["phase"].notna().any() else table.drop(columns="phase")


def _with(headroom: Headroom, kind: str, sizes_mw: np.ndarray, binding: int) -> Headroom:
    """The room that is left after an addition, which is tried in the tightest snapshots of the limits that it nears."""
    own = headroom.rooms[kind]

    def moved(limits: np.ndarray) -> np.ndarray:
        rows = np.unique(own.rows[limits])
        return np.fmax.reduce(headroom.moved(kind, rows, sizes_mw.repeat(len(rows), axis=0)), axis=1)

    rise, std = moved(np.argsort(-moved(np.array([binding]))[0] / own.room[0])[:FOLLOWED])
    return headroom.after(kind, sizes_mw[0], np.maximum(rise + SIGMAS_95 * np.outer([0, 1, -1], std), 0))
