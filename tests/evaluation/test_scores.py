import numpy as np
import pytest

from gridse.evaluation.scores import Voltages, score
from gridse.tables.schema import Limits


def test_scores_of_a_case_worked_by_hand():
    truth = Voltages(np.array([[1.0, 1.06], [1.0, 1.04]]), np.array([[179.0, 0], [0, 0]]))
    stds = np.full((2, 2), 0.012)
    estimate = Voltages(np.array([[1.0, 1.03], [1.0, 1.06]]), np.array([[-179.0, 0], [0, 0]]), stds, stds)
    record = score(estimate, truth, Limits())
    assert record["error_pu"] == pytest.approx(np.sqrt(((2 * np.sin(np.radians(1))) ** 2 + 0.03**2 + 0.02**2) / 4))
    assert (record["vm_worst_pu"], record["va_worst_degree"]) == pytest.approx((0.03, 2))
    assert (record["violations"], record["missed_violations"], record["false_violations"]) == (1, 1, 1)
    assert (record["vm_coverage"], record["va_coverage"]) == (0.75, 0.75)


def test_failed_snapshots_are_counted_and_not_scored_as_zero():
    truth = Voltages(np.ones((2, 1)), np.zeros((2, 1)))
    record = score(Voltages(np.array([[np.nan], [1.01]]), np.array([[np.nan], [0]])), truth, Limits())
    assert (record["failed_snapshots"], record["error_pu"]) == (1, pytest.approx(0.01))
