import math

import pytest
import torch

from gridse.experiments import inversion_costs, printer, soft_robot, strip
from gridse.experiments.inversion_costs import weight_count
from gridse.experiments.inversion_tables import error_columns, failures
from gridse.experiments.inverting import Surrogates, seeds
from gridse.experiments.options import Options
from gridse.experiments.referee import RUN_SEED_STRIDE, RUNS, Entry, Referee
from gridse.experiments.summary import mean, table
from gridse.inversion import UANA, Ensemble, Inverter, NeuralAdjoint, Tandem, UATandem, single_network

TUNING, SCORED = torch.tensor([[1.0], [2.0]]), torch.tensor([[3.0], [4.0], [5.0]])


class Missing(Inverter):
    """Misses every target by `miss`, and has no design for the first `failing` of them."""

    def __init__(self, miss, failing=0):
        super().__init__(single_network(1, 1, (2,)), 0)
        self.miss, self.failing, self.asked = miss, failing, []

    def solve(self, goals):
        self.asked.append(goals.targets.tolist())
        x = goals.targets + self.miss
        x[: self.failing] = math.nan
        return x, []


@pytest.fixture
def referee():
    def identity(x):
        assert x.isfinite().all()  # the strip's solver refuses NaN
        return x

    network = single_network(1, 1, (2,))
    return Referee(identity, Surrogates(network, network, 0, 0), TUNING, SCORED, seed=0)


def test_weights_and_seeds_get_the_same_runs_and_never_see_the_scored_targets(referee):
    built = []

    def build(miss):
        built.append(Missing(miss))
        return built[-1]

    by_weights = referee.best_weights(lambda alpha, beta: build(math.log10(alpha)))
    by_seed = referee.best_seed(lambda seed: build(seed / RUN_SEED_STRIDE - 3))
    assert by_weights.runs == by_seed.runs == RUNS
    assert [inverter.asked for inverter in built] == [[TUNING.tolist()]] * 2 * RUNS
    for entry in (by_weights, by_seed):
        assert referee.score(entry)[0]["true_error"] == 0
        assert entry.inverter.asked[-1] == SCORED.tolist()


def test_a_run_cannot_win_by_failing(referee):
    runs = iter([Missing(0, failing=2), Missing(0, failing=1), Missing(2), Missing(1), Missing(3)])
    assert referee.best_seed(lambda seed: next(runs)).inverter.miss == 1


@pytest.mark.parametrize(("failing", "others"), [(1, "1.0e+00 ±0%"), (3, "inf")])
def test_a_failed_design_is_counted_and_improves_no_mean(referee, failing, others):
    records = [{"method": "MINI"} | referee.score(Entry(Missing(1, count)))[0] for count in (0, failing)]
    assert mean(records, "true_error") == mean(records, "surrogate_error") == math.inf
    shown = table("", records, ["method"], error_columns(records))
    cells = dict(zip(shown.header, shown.rows[0], strict=True))
    assert (cells["failed"], cells["true error"], cells["without the failed"]) == (f"{failing / 2}", "inf", others)
    assert f"{failing} of 6 for MINI" in failures(records)


def test_a_failed_design_improves_no_share():
    shares = printer.ink_shares(torch.tensor([[0.0] * 8, [math.nan] * 8]))
    assert set(shares.values()) == {0.5}
    x = torch.tensor([[0.0], [math.nan]]).repeat(1, 2 * strip.STOREYS)
    assert soft_robot.looks(x) == {"stretched": 0.5, "physical": 0.5, "near_data": 0.5, "roughness": math.inf}


def test_the_papers_layers_give_the_papers_weight_counts():
    single = single_network(8, 31, (100, 500, 800, 500, 100))
    ensemble = Ensemble(8, 31, hidden=(100, 100, 200, 100, 100), variance_hidden=(100, 100, 100))
    inverse = {"targets": torch.zeros(10, 31), "hidden": (100, 250, 250, 100), "steps": 1}
    inverters = {
        "NA": NeuralAdjoint(single),
        "NA ensemble": NeuralAdjoint(ensemble.without_uncertainty()),
        "UANA": UANA(ensemble),
        "tandem": Tandem(single, **inverse),
        "UA-tandem": UATandem(ensemble, **inverse),
    }
    counts = {name: weight_count(inverter) for name, inverter in inverters.items()}
    assert counts == {name: figures.paper_weights for name, figures in inversion_costs.PRINTER.items()}


def test_reported_figures_use_other_seeds_than_a_quick_look():
    assert not set(seeds(Options("quick", seeds=100))) & set(seeds(Options("default", seeds=100)))
