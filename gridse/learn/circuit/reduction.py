"""The part of a circuit that a history can tell apart: lines in a row are one, and those without a load are gone."""

from dataclasses import replace

import numpy as np

from gridse.model.layout import Layout
from gridse.network.grid import Grid, places
from gridse.network.phase_network import PhaseNetwork
from gridse.network.tree_builder import tree_of


class Reduction:
    """A circuit, and the smaller `network` and `layout` that are fitted in its place."""

    def __init__(self, whole: PhaseNetwork, layout: Layout, is_read: np.ndarray) -> None:
        """`is_read` says which of the layout's channels the history has."""
        self.whole, self.whole_layout, grid = whole, layout, whole.grid
        tree = tree_of(grid, np.zeros(0, dtype=int), [])
        self.near, self.far = tree.ends(grid)
        is_feeding = tree.branch_points == tree.bus_points[self.far]
        self.downwards = np.flatnonzero(is_feeding)[tree.branch_points[is_feeding].argsort()]
        is_live, is_kept = self._marked(is_read, is_feeding)
        self.anchors = np.arange(len(is_kept))
        """For each bus, the nearest one at or above it that is kept."""
        self.lasts = np.where(is_live[self.far], np.arange(len(self.far)), -1)
        """For each branch, the last of its row, which stands for them all; -1 if it is gone."""
        for branch in self.downwards[~is_kept[self.far[self.downwards]]]:
            self.anchors[self.far[branch]] = self.anchors[self.near[branch]]
        onward: dict[int, int] = {}
        for branch in self.downwards[is_live[self.far[self.downwards]]][::-1]:
            self.lasts[branch] = branch if is_kept[self.far[branch]] else onward[self.far[branch]]
            onward[self.near[branch]] = self.lasts[branch]
        self.buses, self.branches = np.flatnonzero(is_kept), np.unique(self.lasts[self.lasts >= 0])
        self.rows = np.append(places(self.branches, len(self.far)), -1)[self.lasts]
        """For each branch, the reduced one that it is part of."""
        bundles = grid.coupling.bundles
        self.sizes_pu = (np.bincount(bundles, np.abs(grid.branches.z_pu)) / np.maximum(np.bincount(bundles), 1))[
            bundles
        ]
        """Of the impedance of each branch's line; zero for a branch that has no length."""
        self.sizes_pu *= np.isin(np.arange(len(bundles)), whole.lines)
        self.network = self._network(self._grid())
        at_bus, kept = places(self.buses, len(is_kept)), {None, *(node.bus for node in self.network.nodes)}
        self.columns = np.flatnonzero([channel.bus in kept for channel in layout.channels])
        self.layout = replace(
            layout,
            nodes=self.network.nodes,
            sources=tuple(at_bus[list(layout.sources)].tolist()),
            loads=tuple(at_bus[list(layout.loads)].tolist()),
            channels=tuple(layout.channels[column] for column in self.columns),
        )

    def summed(self, values: np.ndarray) -> np.ndarray:
        """Over the branches of each row."""
        sums = np.zeros((len(self.branches) + 1, *values.shape[1:]), values.dtype)
        np.add.at(sums, self.rows, values)
        return sums[:-1]

    def _marked(self, is_read: np.ndarray, is_feeding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which buses carry some load or meter, and which of those cannot be left out."""
        whole, layout, grid = self.whole, self.whole_layout, self.whole.grid
        sites, bundles = grid.coupling.sites, grid.coupling.bundles
        read = {
            name
            for c, has in zip(layout.channels, is_read, strict=True)
            if has
            for name in (("bus", c.bus), ("line", c.line))
        }
        is_fixed = ~is_feeding | [("line", label) in read for label in grid.labels]
        is_fixed[whole.transformers] = True
        metered = np.flatnonzero([("bus", node.bus) in read for node in whole.nodes])
        named = np.concatenate(
            [
                metered,
                layout.loads,
                grid.sources,
                np.flatnonzero(whole.capacitor_mvar),
                self.near[is_fixed],
                self.far[is_fixed],
            ]
        )
        is_named = np.isin(np.arange(sites.max() + 1), sites[named.astype(int)])
        is_live = is_named.copy()
        for branch in self.downwards[::-1]:
            is_live[sites[self.near[branch]]] |= is_live[sites[self.far[branch]]]
        live = self.downwards[is_live[sites[self.far[self.downwards]]]]
        firsts = live[np.unique(bundles[live], return_index=True)[1]]
        leaving, conductors = (np.bincount(sites[self.near[some]], minlength=len(is_live)) for some in (firsts, live))
        is_through = (leaving == 1) & (conductors == np.bincount(sites)) & ~is_named
        return is_live[sites], (is_live & ~is_through)[sites]

    def _grid(self) -> Grid:
        """Impedances add up along a row. What is gone leaves its charging where it hung."""
        grid, anchors, is_gone = self.whole.grid, self.anchors, self.lasts < 0
        branches, coupling, (z_pu, y_pu) = (
            grid.branches,
            grid.coupling,
            np.array([grid.branches.z_pu, grid.branches.y_shunt_pu], dtype=complex),
        )
        shunt_pu = np.zeros(len(anchors), dtype=complex)
        np.add.at(shunt_pu, np.append(anchors, anchors[self.far[is_gone]]), np.append(grid.shunt_pu, y_pu[is_gone]))
        is_lost = is_gone[coupling.mutuals[:, 0]]
        mutuals, (mutual_z_pu, mutual_y_pu) = _merged(
            self.lasts[coupling.mutuals[~is_lost]], coupling.mutual_z_pu[~is_lost], coupling.mutual_y_pu[~is_lost]
        )
        pairs = anchors[np.vstack([coupling.shunts, self.far[coupling.mutuals[is_lost]]])]
        shunts, (between_pu,) = _merged(pairs, np.append(coupling.shunt_pu, coupling.mutual_y_pu[is_lost]))
        z_pu[self.branches], y_pu[self.branches] = self.summed(z_pu), self.summed(y_pu)
        branches = replace(
            branches,
            from_points=anchors[branches.from_points],
            to_points=anchors[branches.to_points],
            z_pu=z_pu,
            y_shunt_pu=y_pu,
        )
        coupling = replace(
            coupling,
            mutuals=mutuals,
            mutual_z_pu=mutual_z_pu,
            mutual_y_pu=mutual_y_pu,
            shunts=shunts,
            shunt_pu=between_pu,
        )
        return replace(grid, shunt_pu=shunt_pu, branches=branches, coupling=coupling).among(self.buses, self.branches)

    def _network(self, grid: Grid) -> PhaseNetwork:
        whole, doubt_pu, bundles = self.whole, np.sqrt(self.summed(np.square(self.sizes_pu))), grid.coupling.bundles
        lengths_pu = (np.bincount(bundles, np.abs(grid.branches.z_pu)) / np.maximum(np.bincount(bundles), 1))[bundles]
        return PhaseNetwork(
            nodes=tuple(whole.nodes[bus] for bus in self.buses),
            grid=grid,
            source_pu=whole.source_pu,
            base_kv=whole.base_kv[self.buses],
            rated_mva=whole.rated_mva[self.buses],
            lines=np.flatnonzero(doubt_pu),
            transformers=self.rows[whole.transformers],
            regulators=self.rows[whole.regulators],
            capacitor_mvar=whole.capacitor_mvar[self.buses],
            switchable=self.buses.searchsorted(whole.switchable),
            spreads=np.divide(doubt_pu, lengths_pu, out=np.ones(len(bundles)), where=doubt_pu > 0),
        )


def _merged(pairs: np.ndarray, *figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair once, with the sums of its figures."""
    distinct, which = np.unique(np.sort(pairs, axis=1), axis=0, return_inverse=True)
    sums = np.zeros((len(distinct), len(figures)), dtype=complex)
    np.add.at(sums, which.ravel(), np.column_stack(figures))
    return distinct, sums.T
