"""The choice among candidates, against solving each choice by itself."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gridse.learn.fit.selection import Selection

COUNT, PRICE = 7, 3.0


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10_000))
def test_the_variance_about_a_choice_is_that_of_its_neighbours(seed):
    rng = np.random.default_rng(seed)
    design, effects = rng.normal(size=(12, COUNT)), rng.normal(size=(3, COUNT))
    curvature, slope = design.T @ design, design.T @ (design[:, :2].sum(axis=1) + rng.normal(size=12))
    zeros = np.zeros(COUNT)
    selection = Selection(curvature.__getitem__, curvature.diagonal(), slope, zeros > 0, zeros + PRICE, zeros)
    chosen = selection.best(np.zeros(0, dtype=int), COUNT)[0].tolist()

    def solved(members):
        values = zeros.copy()
        values[members] = np.linalg.solve(curvature[np.ix_(members, members)], slope[members])
        return effects @ values, np.exp((values @ slope - PRICE * len(members)) / 2)

    centre, expected = solved(chosen)[0], 0
    for kept in [chosen, *([one for one in chosen if one != gone] for gone in chosen)]:
        rivals = [solved(chosen), *(solved([*kept, new]) for new in range(COUNT) if new not in chosen)]
        figures, likelihoods = map(np.array, zip(*rivals, strict=True))
        expected += np.average(np.square(figures - centre), axis=0, weights=likelihoods)
    np.testing.assert_allclose(selection.variance(np.array(chosen, dtype=int), effects), expected, 1e-6, 1e-12)
