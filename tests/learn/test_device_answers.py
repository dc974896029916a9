"""A device's answer to its own voltage carries beyond the history."""

import torch

from gridse.learn.dipdnn.answers import Answers, regressed


def test_a_volt_var_curve_holds_at_three_times_the_pv():
    generator = torch.Generator().manual_seed(0)
    direction = torch.tensor([[0.0, 1.0, 0.0, 0.0]], dtype=torch.float64)

    def flows(count, pv):
        x = torch.rand(count, 3, generator=generator, dtype=torch.float64)
        x[:, 2] *= pv
        solved = torch.zeros(count, 4, dtype=torch.float64)
        solved[:, 1] = 1 + 0.01 * x[:, 0] - 0.02 * x[:, 1] + 0.04 * x[:, 2]
        return x, solved, solved - 0.3 * (solved[:, 1:2] - 1.02).relu() * direction

    history, validation, (x, solved, real) = flows(600, 1), flows(200, 1), flows(200, 3)
    on_loads = regressed(*((x, (real - solved)[:, 1:2]) for x, solved, real in (history, validation)), 1)
    by_loads = solved + on_loads(x) * direction
    by_curve = Answers.of(direction, [history, validation], 1).added(x, solved)
    assert (by_curve - real).norm() < 0.1 * (by_loads - real).norm()
