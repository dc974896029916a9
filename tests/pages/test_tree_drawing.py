"""No two wires of a drawn tree cross or overlap."""

from itertools import combinations, pairwise

import networkx as nx
import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from gridse import from_network
from gridse.pages.picture import Picture
from gridse.pages.tree_drawing import tree_places, tree_wires
from gridse.simulation.radial import radial_net
from gridse.studies.outline import ROOT


def assert_drawn_apart(parent, places, wires):
    """On a grid of half steps, the wires share no step, and make one tree for each source, with every bus on it."""
    steps = []
    for start, end in (2 * np.array(wires)).astype(int).reshape(-1, 2, 2):
        assert (start == end).sum() == 1
        points = [tuple(point) for point in np.linspace(start, end, np.abs(end - start).sum() + 1).round().astype(int)]
        steps += map(frozenset, pairwise(points))
    assert len(set(steps)) == len(steps)
    at = {bus: (2 * int(x), 2 * int(y)) for bus, (x, y) in places.items()}
    drawn = nx.Graph(map(tuple, steps))
    drawn.add_nodes_from(at.values())
    sources = [at[bus] for bus in parent if parent[bus] == ROOT]
    # Two wires that touched would close a loop, or join two sources.
    assert nx.is_forest(drawn) and not any(nx.has_path(drawn, *pair) for pair in combinations(sources, 2))
    assert len(set(at.values())) == len(parent)
    for bus, above in parent.items():
        if above != ROOT:
            assert set(nx.shortest_path(drawn, at[above], at[bus])[1:-1]).isdisjoint(at.values())


@given(st.lists(st.integers(0, 12), min_size=20, max_size=80))
@example([0])
@example(list(range(8)))
def test_no_two_wires_of_any_forest_cross_or_overlap(steps_back):
    parent = {str(bus): str(bus - 1 - back) if bus > back else ROOT for bus, back in enumerate([0, *steps_back])}
    places = tree_places(parent)
    assert_drawn_apart(parent, places, tree_wires(parent, places))


def test_a_feeder_without_coordinates_is_drawn_so():
    net = radial_net(120, 1)
    net.bus["geo"] = None
    picture = Picture(from_network(net))
    assert picture.is_drawn and len(picture.wires) > 120
    assert_drawn_apart(picture.parent, picture.places, picture.wires)


def test_the_short_laterals_of_a_trunk_share_their_rows():
    parent = {"t0": ROOT} | {f"{kind}{n + 1}": f"t{n}" for n in range(30) for kind in "tab"}
    assert len({row for _, row in tree_places(parent).values()}) == 3
