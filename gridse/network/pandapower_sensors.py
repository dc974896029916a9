"""A pandapower net's own measurements, with all resolved that only the net can explain."""

import numpy as np
import pandas as pd

from gridse.errors import listing
from gridse.network.feeder import CONTROLLED_ELEMENTS, OTHER_INJECTIONS, Feeder
from gridse.progress import log

ENDS = {"line": ("from", "to"), "trafo": ("hv", "lv"), "trafo3w": ("hv", "mv", "lv")}
# The sign of each one's power as consumption.
APPLIANCES = {"load": 1, "sgen": -1, "gen": -1, "ext_grid": -1}
# All other columns say which reading a row is, since a user may have added a time.
FIGURES = ["value", "std_dev"]


def net_measurements(feeder: Feeder) -> pd.DataFrame:
    """As a measurement table of buses and branch ends, with each reading once, and angles to the first source."""
    table = feeder.net.measurement.drop(columns="name", errors="ignore").dropna(subset="value").reset_index(drop=True)
    table = table.astype(dict.fromkeys(FIGURES, float) | {"side": object})
    side_buses = pd.to_numeric(table["side"], errors="coerce")
    for kind, sides in ENDS.items():
        for side in sides:
            buses = feeder.net[kind][f"{side}_bus"].reindex(table["element"]).to_numpy(float)
            table.loc[(table["element_type"] == kind) & (side_buses == buses), "side"] = side
    zero_degree = np.angle(feeder.network.source_v_pu[0], deg=True)
    table.loc[table["measurement_type"].isin(["va", "ia"]), "value"] -= zero_degree
    if (is_placed := table["element_type"].isin(["bus", *ENDS])).all():
        return _weighed(table)
    return _weighed(pd.concat([table[is_placed], _at_buses(feeder, _weighed(table[~is_placed]))], ignore_index=True))


def _weighed(table: pd.DataFrame) -> pd.DataFrame:
    """Several readings of one figure as their weighted mean. One without a deviation stays as it is."""
    own = table[is_weighable := table["std_dev"] > 0]
    sums = _sums(own.assign(value=own["value"] / own["std_dev"] ** 2, std_dev=own["std_dev"] ** -2))
    means = sums.assign(value=sums["value"] / sums["std_dev"], std_dev=sums["std_dev"] ** -0.5)
    return means if is_weighable.all() else pd.concat([means, table[~is_weighable]], ignore_index=True)


def _at_buses(feeder: Feeder, table: pd.DataFrame) -> pd.DataFrame:
    """A bus's power is the sum of its appliances', if all of them are read."""
    kinds = {kind: feeder.elements(kind)["bus"] for kind in (*APPLIANCES, *OTHER_INJECTIONS)}
    buses = pd.concat({kind: own for kind, own in kinds.items() if len(own)})
    controlled = [feeder.net[kind].query("in_service").filter(regex="bus$").to_numpy() for kind in CONTROLLED_ELEMENTS]
    counts = pd.Series(np.concatenate([buses, *controlled], axis=None)).value_counts()
    elements = pd.MultiIndex.from_frame(table[["element_type", "element"]])
    signs = table["element_type"].map(APPLIANCES).where(table["measurement_type"].isin(["p", "q"]))
    own = table.assign(element_type="bus", element=buses.reindex(elements).to_numpy(), side=None)
    own = own.assign(value=signs * table["value"], std_dev=table["std_dev"].fillna(np.inf) ** 2)
    read = own.groupby(list(own.columns.drop(FIGURES)), dropna=False)["value"].transform("count")
    if not (is_used := signs.notna() & (read == own["element"].map(counts))).all():
        unused = dict.fromkeys(f"{kind} {index}" for kind, index in elements[~is_used])
        log.warning("The measurements of %s give no bus's whole power, and are not used.", listing(unused))
    sums = _sums(own[is_used]).astype({"element": int})
    return sums.assign(std_dev=sums["std_dev"].replace(np.inf, np.nan) ** 0.5)


def _sums(table: pd.DataFrame) -> pd.DataFrame:
    return table.groupby(list(table.columns.drop(FIGURES)), dropna=False, sort=False, as_index=False).sum()
