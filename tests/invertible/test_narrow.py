import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from gridse import invertible
from gridse.equations import Solve
from gridse.invertible.narrow import NarrowDipDNN
from gridse.invertible.sparse_map import SparseMap

INPUTS, UNKNOWNS, WIDTH = 6, 9, 3
COLUMNS = torch.arange(1, 1 + INPUTS)


def system(seed):
    """Sparse equations that need pivoting, their picks, and the dense matrix of their map."""
    rng = np.random.default_rng(seed)
    left = (np.eye(UNKNOWNS) + 0.2 * rng.normal(size=(UNKNOWNS,) * 2) * (rng.random((UNKNOWNS,) * 2) < 0.3))[
        rng.permutation(UNKNOWNS)
    ]
    right, picks = rng.normal(size=(UNKNOWNS, INPUTS)), rng.permutation(UNKNOWNS)[:-1]
    return SparseMap.of(sparse.csr_array(np.hstack([left, right])), picks), torch.tensor(
        -np.linalg.solve(left, right)[picks].T
    )


def narrow(seed):
    fixed, matrix = system(seed)
    with invertible.seeded(seed), torch.no_grad():
        core, out = invertible.DipDNN(WIDTH, blocks=2).double(), torch.randn(WIDTH, UNKNOWNS - 1).double()
        for parameter in core.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
        ends = {"centre": torch.randn(INPUTS).double(), "offset": torch.randn(UNKNOWNS - 1).double()}
        y = torch.randn(2, 5, INPUTS).double()
    into = matrix[:, COLUMNS] @ torch.linalg.pinv(out[:, COLUMNS])
    return NarrowDipDNN.of(fixed, core, into=into, out=out, columns=COLUMNS, **ends), y


@given(st.integers(0, 999))
def test_a_sparse_map_and_its_list_of_sums_are_the_dense_solve(seed):
    fixed, matrix = system(seed)
    torch.testing.assert_close(fixed(torch.eye(INPUTS).double()), matrix)
    into, out = torch.ones(INPUTS, 1).double(), torch.arange(UNKNOWNS - 1.0).double()[None]
    fixed, matrix = fixed.plus(into, out), matrix + into @ out
    sums, unknowns = Solve.onward(fixed.matrix).substitutions()
    values = list(np.eye(INPUTS))
    for row in sums.toarray():
        assert not row[len(values) :].any()
        values.append(row[: len(values)] @ np.array(values))
    np.testing.assert_allclose(np.array(values)[unknowns[fixed.picks]].T, matrix, atol=1e-10)


def test_a_map_with_long_columns_is_ordered_otherwise_and_solves_alike(monkeypatch):
    monkeypatch.setattr("gridse.equations.LONG_COLUMN_ENTRIES", 0)
    test_a_sparse_map_and_its_list_of_sums_are_the_dense_solve()


@given(st.integers(0, 999))
def test_round_trips_both_ways(seed):
    net, y = narrow(seed)
    torch.testing.assert_close(net(net.inverse(y)), y, atol=1e-7, rtol=0)
    torch.testing.assert_close(net.inverse(net(y)), y, atol=1e-7, rtol=0)


def test_it_bends_only_its_own_directions():
    (net, y), matrix = narrow(0), system(0)[1]
    bends = (net.outputs(y) - (y - net.centre) @ matrix - net.offset).flatten(0, 1)
    assert torch.linalg.matrix_rank(bends, atol=1e-9) == WIDTH


@pytest.mark.parametrize("jacobian", [torch.func.jacrev, torch.func.jacfwd])
def test_its_two_directions_have_inverse_jacobians(jacobian):
    net, y = narrow(1)
    there, back = jacobian(net.inverse)(y[0, 0]), jacobian(net)(net.inverse(y[0, 0]))
    torch.testing.assert_close(there @ back, torch.eye(INPUTS).double())
    assert torch.autograd.gradcheck(net, y[0].requires_grad_())


def test_it_is_copied_and_saved_like_any_model(tmp_path):
    net, y = narrow(2)
    expected = net.inverse(y)
    invertible.save(net, tmp_path / "model")
    for other in (copy.deepcopy(net), invertible.load(tmp_path / "model")):
        assert torch.equal(other.inverse(y), expected)
