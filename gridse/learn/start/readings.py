"""A history by channel, with its loads' prior and their gaps filled."""

from dataclasses import dataclass

import numpy as np

from gridse.learn.start.load_prior import USUAL_Q_OVER_P, fit_loads
from gridse.learn.start.screening import explored, wild
from gridse.model.layout import FLOW_QUANTITIES, Layout
from gridse.model.loads import FACTORS, LoadPrior
from gridse.model.problem import POSSIBLE_PU
from gridse.tables.schema import Channel
from gridse.tables.snapshots import positions_in


@dataclass(frozen=True)
class Readings:
    """A history by channel, and what its loads show."""

    layout: Layout
    z: np.ndarray
    """Without the loads' wild readings if they were screened, and without their variation that is only noise."""
    std: np.ndarray
    loads: LoadPrior
    """Of the nodes with a power meter."""
    filled_mva: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, layout: Layout, z: np.ndarray, std: np.ndarray, *, screen: bool) -> "Readings":
        """`z` is changed, and kept."""
        columns = layout.input_columns[len(layout.sources) :].reshape(2, -1).T
        is_metered = np.append(~np.isnan(z).all(axis=0), False)[columns].any(axis=1)
        buses, columns = np.array(layout.loads)[is_metered], columns[is_metered]
        read_mva = taken(z, columns)
        if not len(buses):
            none = LoadPrior(buses, *(np.zeros((0, *shape)) for shape in ((2,), (2, FACTORS), (2, 2), ())))
            return cls(layout, z, std, none, read_mva, np.zeros((len(z), FACTORS)))
        fitted = fit_loads(buses, read_mva, screen=screen)
        is_read = ~(np.isnan(read_mva) | fitted.is_wild)
        variance = np.square(np.where(is_read, taken(std, columns), 0)).sum(axis=0) / np.maximum(is_read.sum(axis=0), 1)
        filled_mva, is_ever = fitted.filled_mva, is_read.any(axis=0)
        filled_mva[:, is_ever] = explored(filled_mva[:, is_ever], variance[is_ever])
        z[:, columns[columns >= 0]] = np.where(is_read, filled_mva, np.nan)[:, columns >= 0]
        return cls(layout, z, std, fitted.prior, filled_mva, fitted.factors)

    @classmethod
    def screened(cls, layout: Layout, z: np.ndarray, std: np.ndarray) -> "Readings":
        """Without the readings that are wild even before there is a twin. `z` is left as it is."""
        is_skewed = np.array([c.quantity != "vm_pu" or c.bus not in layout.source_buses for c in layout.channels])
        z = np.where((z < POSSIBLE_PU[0]) & [c.quantity == "vm_pu" for c in layout.channels], np.nan, z)
        return cls.of(layout, np.where(wild(z, is_skewed), np.nan, z), std, screen=True)

    @property
    def s_mva(self) -> np.ndarray:
        """Each node's consumption, without gaps; zero where no meter reads it."""
        nodes = len(self.layout.nodes)
        has_q = np.zeros(nodes, dtype=bool)
        q_columns = self.layout.input_columns[len(self.layout.sources) :].reshape(2, -1)[1]
        has_q[list(self.layout.loads)] = np.append(~np.isnan(self.z).all(axis=0), False)[q_columns]
        p_mw, q_mvar = np.moveaxis(self.filled_mva, 2, 0)
        s_mva = np.zeros((len(self.z), nodes), dtype=complex)
        # Any part of a guessed Q that did not follow P would pass for evidence on the reactances.
        s_mva[:, self.loads.buses] = p_mw + 1j * np.where(has_q[self.loads.buses], q_mvar, USUAL_Q_OVER_P * p_mw)
        return s_mva

    def voltages(self, values: np.ndarray) -> np.ndarray:
        """The columns of the magnitudes and angles [rad], shape (snapshots, 2, nodes)."""
        columns = positions_in(self.layout.channels, tuple(self.layout.voltages)).reshape(2, -1)
        return taken(values, columns) * [[1], [np.radians(1)]]

    @property
    def flow_channels(self) -> list[Channel]:
        """Those that the layout has."""
        wanted = (flow._replace(quantity=quantity) for flow in self.layout.flows for quantity in FLOW_QUANTITIES)
        # Several phases have no one current.
        is_known = self.layout.is_balanced
        return [c for c in wanted if c in self.layout.channels and (is_known or c.phase or c.quantity != "i_ka")]


def taken(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some columns, with NaN for the column -1."""
    some = values.take(columns, axis=1)
    np.copyto(some, np.nan, where=columns < 0)
    return some
