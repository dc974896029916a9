"""Measure switching, outages and a network without a history, on synthetic feeders.

    python scripts/switching.py FEEDER [GROUP ...]

FEEDER is `ieee123`, `ieee123-3ph`, or `radial` for a random one with two ties. SEED chooses the loads and the events.
"""

import os
import sys
from dataclasses import replace

import numpy as np
import pandapower as pp

import gridse
from gridse.evaluation.benchmark.timing import timed
from gridse.evaluation.corruption import drop_readings
from gridse.evaluation.least_squares.balanced import LeastSquares
from gridse.evaluation.scores import Voltages, rms
from gridse.network.feeder import Feeder
from gridse.network.phase_network import Changes
from gridse.network.switching import Change
from gridse.simulation.radial import radial_net
from gridse.simulation.simulate import open_feeder

SEED = int(os.environ.get("SEED", 601))
HISTORY_HOURS, WEEK = 13 * 168, 168


def with_ties(net, rng):
    """Two open ties between far buses, and a switch on a fifth of the lines."""
    net.line["name"] = "L" + net.line.index.astype(str)
    for number in range(2):
        ends = rng.choice(net.load.bus.unique(), 2, replace=False)
        like = net.line.iloc[0]
        tie = pp.create_line_from_parameters(net, *ends, like.length_km, like.r_ohm_per_km, like.x_ohm_per_km, 0, 1)
        net.line.loc[tie, "name"] = f"tie{number}"
        pp.create_switch(net, ends[1], tie, "l", closed=False, name=f"tie{number}")
    for line in net.line.iloc[:-2].sample(frac=0.2, random_state=SEED).itertuples():
        pp.create_switch(net, line.from_bus, line.Index, "l", name=line.name)
    return net


class World:
    def __init__(self, name):
        self.rng = np.random.default_rng(SEED)
        self.feeder = open_feeder(with_ties(radial_net(100, SEED), self.rng) if name == "radial" else name)
        self.scenario = gridse.Scenario(HISTORY_HOURS + WEEK, "smart", seed=SEED, noise_seed=SEED, meter_class=0.5)
        if isinstance(self.feeder, Feeder):
            wrong = self.feeder.changed(*self.rng.uniform(0.7, 1.3, (2, len(self.feeder.line_labels))))
        else:
            labels = {self.feeder.network.grid.labels[line] for line in self.feeder.network.lines}
            wrong = self.feeder.changed(Changes({label: self.rng.uniform(0.7, 1.3) for label in sorted(labels)}))
        history = gridse.simulate(self.feeder, self.scenario).read("smart").rows(slice(HISTORY_HOURS))
        self.model = gridse.train(history, network=wrong, settings=gridse.Settings(steps=50))

    def week(self, **changes):
        """The readings and the truth of the week after the history."""
        later = gridse.simulate(self.feeder, replace(self.scenario, **changes), only=lambda t: t >= t[-WEEK])
        return later.read("smart"), later.exact

    def scored(self, readings, truth):
        outcome = self.model.assess(readings)
        true_pu = Voltages.read(truth, self.model.nodes).vm_pu
        misses = (outcome.estimate.vm_pu - true_pu)[24:]
        return outcome, rms(misses), (np.abs(misses) < 1.96 * outcome.estimate.vm_pu_std[24:]).mean()

    def live(self, readings):
        """The heads and five meters."""
        buses = self.rng.choice(sorted({self.model.nodes[load].bus for load in self.model.layout.loads}), 5, False)
        kept = {*buses, *self.model.layout.source_buses}
        return readings.select([c for c in readings.channels if c.line or c.bus in kept])


def transfers(world):
    """Each tie closed, with each switch of its loop opened, from the second day of a week on."""
    switching, usual_pu = world.model.learned.switching, world.scored(*world.week())[1]
    rights, quick, ratios, covers = [], [], [], []
    for tie, switch in ((tie.label, switch) for tie in switching.ties for switch in switching.switches):
        try:
            readings, truth = world.week(open_switches=(switch,), close_switches=(tie,), switch_hour=HISTORY_HOURS + 24)
        except gridse.InputError:  # the switch is not on that loop
            continue
        if len(readings) < WEEK:
            continue
        true = frozenset({Change("opened", switch), Change("closed", tie)})

        def is_right(some, true=true):
            found = world.model.situation(some).operated
            best = [found.configurations[number] for number in found.probabilities.argmax(axis=1)]
            return np.array([one == (true if row >= 24 else frozenset()) for row, one in enumerate(best)])

        _, error_pu, cover = world.scored(readings, truth)
        rights.append(is_right(readings).mean())
        quick += [is_right(world.live(readings).rows(slice(28)))[-1] for _ in range(5)]
        ratios.append(error_pu / usual_pu)
        covers.append(cover)
        print(f"  {switch} for {tie}: right {rights[-1]:.0%}, error x{ratios[-1]:.2f}, covered {cover:.0%}")
    print(f"transfers: right in {np.mean(rights):.1%} of snapshots; live, within four, {np.mean(quick):.0%}")
    print(f"  error {np.mean(ratios):.2f} times the usual {usual_pu:.1e} pu; bars cover {np.mean(covers):.1%}")


def outages(world):
    """One snapshot's outage or lost communication below each of up to 40 lines, with 3% of the readings lost."""
    grid, tree, model = world.model.twin.problem.grid, world.model.twin.problem.tree, world.model
    lines, found, wrong = (
        [label for label in dict.fromkeys(grid.labels) if label[0] in "Ll"],
        [],
        [],
    )
    for label in world.rng.permutation(lines).tolist():
        hour = int(world.rng.integers(1, WEEK))
        span = f"@{HISTORY_HOURS + hour}+1"
        readings = world.week(outages=(label + span,))[0] if len(found) < 40 else None
        if (
            readings is None
            or not 5
            <= len(
                {c.bus for c, v in zip(readings.channels, readings.values[hour], strict=True) if c.bus and np.isnan(v)}
            )
            < 60
        ):
            continue
        own = grid.labels.index(label)
        near = {
            one
            for one, *ends in zip(grid.labels, *tree.ends(grid), strict=True)
            if set(ends) & set(tree.ends(grid)[:, own])
        }
        for some, kind, results in (
            (readings, "outage", found),
            (world.week(silences=(label + span,))[0], "silent", wrong),
        ):
            events = model.assess(drop_readings(some, 0.03, world.rng).rows(slice(hour + 1))).events()
            results.append(bool(((events.kind == kind) & events.line.isin(near) & events.end.isna()).any()))
    print(f"outages: {np.mean(found):.0%} of {len(found)} found at once; silences {np.mean(wrong):.0%}")


def quiet(world):
    """A year with 3% of the readings lost, and the cost of looking for switching."""
    year = gridse.simulate(world.feeder, replace(world.scenario, hours=8760 + HISTORY_HOURS)).read("smart")
    readings = drop_readings(year.rows(slice(HISTORY_HOURS, None)), 0.03, world.rng)
    seconds, outcome = timed(lambda: world.model.assess(readings))
    switching = world.model.learned.switching
    plain = gridse.Estimator(replace(world.model.learned, switching=type(switching)()))
    plain_s = timed(lambda: plain.assess(readings))[0]
    print(f"quiet year: {len(outcome.events())} false events {outcome.events().kind.tolist()[:6]}")
    print(f"  {len(switching.switches) + len(switching.ties)} switches take {seconds / plain_s:.1f} times as long")


def alone(world):
    """The true network and no history, beside power-grid-model."""
    year = gridse.simulate(world.feeder, gridse.Scenario(seed=SEED, noise_seed=SEED))
    readings, model = year.read("smart"), gridse.from_network(world.feeder)
    classical, suited = LeastSquares(world.feeder, world.feeder.nodes), model.suited_to(readings)
    prepared, known = classical.prepare(readings), suited.prepared(readings)
    their_s, theirs = timed(lambda: classical.solve(*prepared, threads=2))
    own_s, own = timed(lambda: suited.estimate_array(*known.arrays))
    truth = Voltages.read(year.exact, model.nodes)
    errors_pu = [rms(one.distance_pu(truth)) for one in (Voltages.of(own), classical.voltages(prepared[0], theirs))]
    print(f"network alone: {errors_pu[0] / errors_pu[1]:.3f} times its error, {their_s / own_s:.0f} times its speed")


if __name__ == "__main__":
    world = World(sys.argv[1])
    for group in sys.argv[2:] or ["transfers", "outages", "quiet", *["alone"] * isinstance(world.feeder, Feeder)]:
        globals()[group](world)
