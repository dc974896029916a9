"""Measure the figures of docs/results.md: python scripts/targets.py GROUP... (no group lists them)."""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandapower.networks as pn
import pandas as pd
import torch
from scipy.io import loadmat

from gridse import Estimator, Scenario, Settings, Status, simulate, train
from gridse.cli.benchmarking import LARGE_FEEDER_HOURS
from gridse.errors import listing
from gridse.evaluation.corruption import drop_readings, one_in_each, silence_meters, spoil
from gridse.evaluation.findings import Findings
from gridse.evaluation.learned_baselines import FromInputs, train_baselines, twin_alone
from gridse.evaluation.panel import least_squares, rough_network, score_forward, wrong_network
from gridse.evaluation.proposals import check_proposals
from gridse.evaluation.scores import Record, Voltages, score
from gridse.invertible.linear import Ridge
from gridse.learn.history import learn
from gridse.network.arrays import Network
from gridse.progress import log
from gridse.simulation.radial import radial_net
from gridse.simulation.scenario import MeterSet
from gridse.simulation.simulate import FeederSource, Simulation
from gridse.tables.conventions import STANDARD
from gridse.tables.schema import Channel, Limits, Node
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span, validation_rows

# On a fixed, fully metered network the refined estimate does not depend on how far the DipDNN was trained.
BRIEF = Settings(steps=50)
# Of the loads, the noise and the random feeders. Nothing was tuned on these.
SEEDS = (201, 202, 203)
UNSEEN_SEEDS = range(501, 506)


@dataclass
class Year:
    """A simulated year, its training weeks, and its held-out weeks as they are and at 3x PV."""

    whole: Simulation
    seen: np.ndarray
    cases: dict[str, Simulation]

    @classmethod
    def of(cls, feeder: FeederSource, seed: int = SEEDS[0], **options: object) -> "Year":
        whole = simulate(feeder, Scenario(seed=seed, noise_seed=seed, **options))
        span = Span.of(whole.exact.timestamps)
        held_out = span.held_out(whole.exact.timestamps)
        pv3 = simulate(whole.feeder, replace(whole.scenario, pv_scale=3), only=span.held_out)
        return cls(whole, ~held_out, {"held-out": whole.rows(held_out), "3x PV": pv3})

    def train(self, history: Snapshots, **options: object) -> Estimator:
        start = time.perf_counter()
        estimator = train(history, self.whole.feeder.source_buses, **options)
        print(f"  (trained in {time.perf_counter() - start:.0f} s, trust {estimator.dipdnn_share:.2f})")
        return estimator


def show(label: str, estimator: Estimator, truth: Snapshots, readings: Snapshots, method: object = "refined") -> Record:
    """Print one method's scores. `method` is a name of the estimator's, or a baseline."""
    estimate = estimator.assess(readings, method).estimate if isinstance(method, str) else None
    found = method(readings) if estimate is None else Voltages.of(estimate)
    record = score(found, Voltages.read(truth, estimator.nodes), Limits())
    line = f"  {label:46} {record['error_pu']:.2e} pu, |V| {record['vm_rms_pu']:.2e}"
    if estimate is not None:
        line += f", covered {record['vm_coverage']:.1%} and {record['va_coverage']:.1%}"
        line += "".join(f", {status.name} {np.mean(estimate.status == status):.1%}" for status in list(Status)[1:])
    print(line + (f", failed {record['failed_snapshots']}" if record["failed_snapshots"] else ""), flush=True)
    return record


def against_least_squares(label: str, year: Year, estimator: Estimator) -> None:
    """Print each case's scores, and the error over that of least squares on the true network."""
    informed = least_squares(estimator, year.whole.feeder, None)["wls"]
    for case, simulation in year.cases.items():
        smart, truth = simulation.read("smart"), Voltages.read(simulation.exact, estimator.nodes)
        error_pu = show(f"{label}, {case}", estimator, simulation.exact, smart)["error_pu"]
        informed_pu = score(informed(smart), truth, Limits())["error_pu"]
        print(f"    {error_pu / informed_pu:.3f} times least squares' {informed_pu:.2e}", flush=True)


def main_job() -> None:
    """IEEE 123 from phasors, on each seed."""
    for seed in SEEDS:
        year = Year.of("ieee123", seed)
        estimator = year.train(year.whole.read("phasor"), settings=BRIEF)
        heavy = replace(year.whole.scenario, pv_scale=3, load_scale=3)
        year.cases["3x PV and load"] = simulate(year.whole.feeder, heavy, only=estimator.held_out)
        against_least_squares(f"seed {seed}", year, estimator)


def from_powers() -> None:
    """The analytic inverse on exact powers, after a noisy history."""
    for seed in UNSEEN_SEEDS:
        year = Year.of("ieee123", seed)
        estimator = year.train(history := year.whole.read("phasor"))
        rivals = {"analytic": "analytic", **train_baselines(estimator, history.rows(year.seen))}
        for (case, some), (name, method) in product(year.cases.items(), rivals.items()):
            show(f"seed {seed}, {case}, {name}", estimator, some.exact, some.read("injections", noise=0), method)


def large() -> None:
    """Eight copies of IEEE 123 from phasors, without a network and with a wrong one."""
    year = Year.of("ieee123x8")
    history, brief = year.whole.read("phasor"), Settings(steps=1)
    against_least_squares("no network", year, year.train(history, settings=brief))
    estimator = year.train(history, network=wrong_network(year.whole.feeder), settings=brief)
    against_least_squares("wrong network", year, estimator)


def deep() -> None:
    """One random radial feeder of 4,000 buses, from 13 weeks of smart meters and a wrong network."""
    year = Year.of(radial_net(4000, SEEDS[0]), hours=LARGE_FEEDER_HOURS)
    estimator = year.train(year.whole.read("smart"), network=wrong_network(year.whole.feeder), settings=BRIEF)
    against_least_squares("wrong network", year, estimator)


def training(sizes: tuple = (("ieee123", 8760), ("ieee123x8", 8760), ("ieee123x80", LARGE_FEEDER_HOURS))) -> None:
    """Time and peak memory of all training, and of the twin's fit, in a process that holds nothing but the history."""
    for feeder, hours in sizes:
        year = simulate(feeder, Scenario(hours, seed=SEEDS[0], noise_seed=SEEDS[0]))
        job = year.read("phasor"), year.feeder.source_buses, rough_network(year.feeder)
        del year
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            print(f"  {feeder}: {child.submit(timed_training, *job).result()}", flush=True)


def timed_training(history: Snapshots, source_buses: list[str], network: Network | None) -> str:
    times = {}
    log.setLevel("INFO")
    log.addFilter(lambda record: times.setdefault(record.msg.split()[0], time.perf_counter()) and False)
    start = time.perf_counter()
    learn(history, source_buses, network=network, conventions=STANDARD, device="cpu")
    whole, twin = time.perf_counter() - start, times["Training"] - times["Fitting"]
    peak = re.search("VmHWM.*", Path("/proc/self/status").read_text())[0]
    return f"{whole:.1f} s, of which the twin and its estimates of the history {twin:.1f} s; {peak}"


def radial() -> None:
    """Plain random radial feeders, from smart meters alone."""
    for buses, seed in product((50, 100, 150), SEEDS):
        year = Year.of(radial_net(buses, seed), seed)
        against_least_squares(f"{buses} buses, seed {seed}", year, year.train(year.whole.read("smart"), settings=BRIEF))


def flows() -> None:
    """Flows and losses of IEEE 123, after smart meters and a network off by up to 30%."""
    for seed in SEEDS:
        year = Year.of("ieee123", seed)
        feeder, network, smart = year.whole.feeder, year.whole.feeder.network, year.whole.read("smart")
        estimator = year.train(smart, network=wrong_network(feeder, seed), settings=BRIEF)
        against_least_squares(f"seed {seed}", year, estimator)
        true, lines = Voltages.read(year.whole.exact, network.nodes), network.branches
        v_pu = np.zeros((len(smart), len(network.base_kv)), dtype=complex)
        v_pu[:, network.node_points] = true.vm_pu * np.exp(1j * np.radians(true.va_degree))
        at_from, at_to = (
            v_pu[:, ends] * (v_pu @ lines.currents(side, v_pu.shape[1]).T).conj()
            for side, ends in (("from", lines.from_points), ("to", lines.to_points))
        )
        found = estimator.flows(smart).set_index(["timestamp", "line"]).unstack()
        p, q, p_std, q_std = (
            found[name][list(network.labels)].to_numpy()[~year.seen]
            for name in ("p_mw", "q_mvar", "p_mw_std", "q_mvar_std")
        )
        miss, is_loaded = p + 1j * q - at_from[~year.seen], np.abs(at_from.real).mean(axis=0) > 1e-3
        covered = [
            np.mean((np.abs(part) < 1.96 * std)[:, is_loaded]) for part, std in ((miss.real, p_std), (miss.imag, q_std))
        ]
        share = np.linalg.norm(miss) / np.linalg.norm(at_from[~year.seen])
        print(f"    flows {share:.2%} RMS, covered {covered[0]:.1%} and {covered[1]:.1%}")
        print(f"    the year's losses {found.loss_mw.sum().sum() / (at_from + at_to).real.sum() - 1:+.2%}")


def exact_large() -> None:
    """Eight copies of IEEE 123 from exact readings, beside a regression on those."""
    year = Year.of("ieee123x8", noise=0)
    history = year.whole.read("phasor")
    estimator, seen = year.train(history), history.rows(year.seen)
    x, voltages = (
        torch.tensor(seen.select(part).values) for part in (estimator.layout.inputs, estimator.layout.voltages)
    )
    voltages[:, len(estimator.nodes) :].deg2rad_()
    checks = validation_rows(seen.timestamps)
    regression = FromInputs(estimator, Ridge.fit((x[~checks], voltages[~checks]), (x[checks], voltages[checks])))
    both_cases("exact", year, estimator, "injections", analytic="analytic", regression=regression)


def exact() -> None:
    """IEEE 123 from exact readings."""
    year = Year.of("ieee123", noise=0)
    history = year.whole.read("phasor")
    estimator = year.train(history)
    rivals = {"twin": twin_alone(estimator), **train_baselines(estimator, history.rows(year.seen))}
    findings = Findings("", estimator, Limits())
    for case, simulation in year.cases.items():
        for name, method in {"refined": "refined", "analytic": "analytic", **rivals}.items():
            show(f"{case}, {name}", estimator, simulation.exact, simulation.read("injections"), method)
        score_forward(findings, case, simulation.exact)
    print(pd.DataFrame(findings.forward))
    y = torch.tensor(year.cases["3x PV"].exact.select(estimator.layout.inputs).values)
    x = estimator.dipdnn.inverse(y)
    again = estimator.dipdnn(x)
    print(f"  round trips {(again - y).abs().max():.0e}, {(estimator.dipdnn.inverse(again) - x).abs().max():.0e}")


def reference() -> None:
    """The 8-bus reference states, from GRIDSE_DATA."""
    states = loadmat(Path(os.environ["GRIDSE_DATA"], "feeders/bus8/Node8_randPF_solar.mat"))
    columns = {Channel("vm_pu", str(bus + 1)): states["v_vec"][:, bus] for bus in range(8)}
    columns |= {Channel("va_degree", str(bus + 1)): states["theta_vec"][:, bus] for bus in range(8)}
    for quantity, key in (("p_mw", "P_vec"), ("q_mvar", "Q_vec")):
        columns |= {Channel(quantity, str(bus + 1)): states[key][:, bus] for bus in range(1, 8)}
    values = np.column_stack(list(columns.values()))
    history = Snapshots(pd.date_range("2017", periods=8760, freq="h"), tuple(columns), values, values * np.nan)
    estimator = train(history, "1")
    held_out = estimator.held_out(history.timestamps)
    truth = history.rows(held_out)
    for name, method in {
        "refined": "refined",
        "analytic": "analytic",
        **train_baselines(estimator, history.rows(~held_out)),
    }.items():
        show(name, estimator, truth, truth.select(estimator.layout.inputs), method)


def readings() -> None:
    """Noisy, silent and bad meters on both feeders."""
    for feeder in ("ieee123", "bus8"):
        print(feeder)
        year, rng = Year.of(feeder), np.random.default_rng(0)
        history = year.whole.read("phasor")
        estimator = year.train(history, settings=BRIEF)
        dirty = year.train(
            drop_readings(spoil(history, rng.random(history.values.shape) < 0.005), 0.05, rng), settings=BRIEF
        )
        classical = least_squares(estimator, year.whole.feeder, history.rows(year.seen))
        for case, simulation in year.cases.items():
            truth, smart = simulation.exact, simulation.read("smart")
            silent = silence_meters(smart, 0.2, rng)
            show(f"{case}, exact injections", estimator, truth, simulation.read("injections", noise=0))
            for name, method in {"refined": "refined", **classical}.items():
                show(f"{case}, {name}", estimator, truth, smart, method)
            show(f"{case}, 20% of meters silent", estimator, truth, silent)
            show(f"{case}, the same, wls", estimator, truth, silent, classical["wls"])
            show(f"{case}, 20% of readings lost", estimator, truth, drop_readings(smart, 0.2, rng))
            spoiled = spoil(smart, one_in_each(smart, rng))
            show(f"{case}, a gross error in each", estimator, truth, spoiled)
            show(f"{case}, the same, wls", estimator, truth, spoiled, classical["wls"])
            show(f"{case}, an error of any size in each", estimator, truth, any_error_in_each(smart, rng))
            show(f"{case}, after a dirty history", dirty, truth, smart)


def any_error_in_each(smart: Snapshots, rng: np.random.Generator) -> Snapshots:
    """Of either sign: 0.005 to 0.5 pu on a magnitude, and a factor of 0.03 to 300 on anything else."""
    values, is_magnitude = smart.values, np.array([channel.quantity == "vm_pu" for channel in smart.channels])
    sign, size = rng.choice([-1, 1], values.shape), rng.random(values.shape)
    wrong = np.where(is_magnitude, values + sign * 0.005 * 100**size, values * sign * 0.03 * 1e4**size)
    return replace(smart, values=np.where(one_in_each(smart, rng), wrong, values))


def both_cases(label: str, year: Year, estimator: Estimator, meters: MeterSet = "smart", **rivals: object) -> None:
    for case, simulation in year.cases.items():
        for name, method in {"refined": "refined", **rivals}.items():
            show(f"{label}, {case}, {name}", estimator, simulation.exact, simulation.read(meters), method)


def smart_meters() -> None:
    """Smart-meter history on IEEE 123: alone on each seed, and with a few phasor meters."""
    for seed in SEEDS[::-1]:
        year = Year.of("ieee123", seed)
        smart, phasor = year.whole.read("smart"), year.whole.read("phasor")
        both_cases(f"seed {seed}", year, year.train(smart, settings=BRIEF))
    angles = phasor.select([Channel("va_degree", bus) for bus in ("48", "66", "83", "114")])
    arrays = (np.hstack([getattr(part, name) for part in (smart, angles)]) for name in ("values", "stds"))
    with_angles = Snapshots(smart.timestamps, smart.channels + angles.channels, *arrays)
    both_cases("and four phasor meters", year, year.train(with_angles, settings=BRIEF))


def switching() -> None:
    """Changes to IEEE 123 that the model never saw."""
    year = Year.of("ieee123")
    feeder, before = year.whole.feeder, year.cases["held-out"]
    estimator = year.train(year.whole.read("phasor"), settings=BRIEF)
    for to_open, to_close in ((("Sw5",), ("Sw7",)), (("Sw3",), ("Sw7",)), ((), ("Sw7",)), ((), ("Sw8",))):
        scenario = replace(year.whole.scenario, open_switches=to_open, close_switches=to_close)
        switched = simulate(feeder, scenario, only=estimator.held_out)
        show(f"open {to_open}, close {to_close}", estimator, switched.exact, switched.read("smart"))
    # Those move voltages by 0.02 pu or more. Lengthening one line moves them less, and fewer of them.
    for line, factor in (("L13", 2.0), ("L77", 12.0), ("L107", 6.0), ("L61", 12.0)):
        factors = np.where(feeder.line_labels == line, factor, 1.0)
        changed = simulate(feeder.changed(factors, factors), year.whole.scenario, only=estimator.held_out)
        now, then = (Voltages.read(part.exact, estimator.nodes).vm_pu for part in (changed, before))
        moved = changed.rows(np.abs(now - then).max(axis=1) >= 0.005)
        if not len(moved.exact):
            continue
        show(
            f"{line} times {factor:g}, {len(moved.exact)} hours over 0.005 pu",
            estimator,
            moved.exact,
            moved.read("smart"),
        )


def unmetered() -> None:
    """IEEE 123 with 20% of its loads unmetered."""
    year = Year.of("ieee123", unmetered=0.2)
    history = year.whole.read("phasor")
    estimator = year.train(history)
    both_cases(
        "unmetered", year, estimator, wls=least_squares(estimator, year.whole.feeder, history.rows(year.seen))["wls"]
    )


def regulators() -> None:
    """IEEE 123 with regulators that act."""
    beyond_the_twin("regulators", regulators="active")


def inverters() -> None:
    """IEEE 123 with smart inverters that no meter reads."""
    beyond_the_twin("inverters", smart_inverters=True)


def beyond_the_twin(label: str, **options: object) -> None:
    for seed in UNSEEN_SEEDS:
        year = Year.of("ieee123", seed, **options)
        history = year.whole.read("phasor")
        estimator = year.train(history)
        both_cases(f"{label} {seed}", year, estimator)
        baselines = train_baselines(estimator, history.rows(year.seen))
        rivals = {"analytic": "analytic", "twin": twin_alone(estimator), **baselines}
        both_cases("injections", year, estimator, "injections", **rivals)
        held_out = year.cases["held-out"]
        for name, method in {"refined": "refined", **rivals}.items():
            show(f"exact injections, {name}", estimator, held_out.exact, held_out.read("injections", noise=0), method)


def networks() -> None:
    """pandapower's networks."""
    for name, net in {
        "CIGRE MV": pn.create_cigre_network_mv("pv_wind"),
        "CIGRE LV": pn.create_cigre_network_lv(),
        "Kerber village": pn.create_kerber_dorfnetz(),
        "Oberrhein": pn.mv_oberrhein(),
        "IEEE 14": pn.case14(),
    }.items():
        year = Year.of(net, hours=2016 if name == "IEEE 14" else 8760)
        estimator = year.train(year.whole.read("phasor"), settings=BRIEF)
        against_least_squares(name, year, estimator)
    estimator = year.train(year.whole.read("phasor"), network=year.whole.feeder, settings=BRIEF)
    against_least_squares(f"{name}, with its network", year, estimator)


def three_phase() -> None:
    """ieee123-3ph from other histories than `gridse run`'s, with bad readings, and with wrong phase labels."""
    start = time.perf_counter()
    year = Year.of("ieee123-3ph")
    print(f"  (simulated a year and its held-out weeks at 3x PV in {time.perf_counter() - start:.0f} s)")
    wrong = {
        Node("2", "b"): "a",
        Node("46", "a"): "c",
        Node("76", "a"): "b",
        Node("76", "b"): "a",
        Node("104", "c"): "b",
    }
    for meters in ("phasor", "smart"):
        history = year.whole.read(meters)
        estimator = year.train(history, settings=BRIEF)
        print(f"  {len(estimator.phase_warnings())} labels doubted in a clean {meters} history")
        both_cases(f"{meters} history", year, estimator)
        held_out = year.cases["held-out"].rows(slice(500))
        smart = held_out.read("smart")
        show("  one gross error", estimator, held_out.exact, spoil(smart, one_in_each(smart, np.random.default_rng(0))))
    channels = tuple(channel._replace(phase=wrong.get(channel.node, channel.phase)) for channel in history.channels)
    print(f"  Relabelled {listing(wrong)} in the smart history:")
    print(*year.train(replace(history, channels=channels), settings=BRIEF).phase_warnings(), sep="\n")


def proposals() -> None:
    """How many proposals hold in pandapower: ieee123's held-out hours at 3x PV, and every 20th at 3x PV and load."""
    year = Year.of("ieee123")
    estimator = year.train(year.whole.read("phasor"), settings=BRIEF)
    heavy = simulate(year.whole.feeder, replace(year.whole.scenario, pv_scale=3, load_scale=3), only=estimator.held_out)
    sunny, heavy = year.cases["3x PV"], heavy.rows(slice(None, None, 20))
    for hours, sigmas in ((sunny, 3), (sunny, 0), (heavy, 3)):
        checked = pd.DataFrame(check_proposals(estimator, hours, Limits(), sigmas=sigmas))
        solvable, promised = checked[checked.has_solution], checked[checked.promised]
        print(
            f"  {sigmas} sigmas: {len(checked)} hours; {len(solvable)} have a solution, and {solvable.held.mean():.1%} "
            f"of those hold; {len(promised)} were promised, and {promised.held.mean():.1%} of those hold, at "
            f"{promised.cost.sum() / promised.least_cost.sum():.2f} times the least cost"
        )


def streaming() -> None:
    """Time and peak memory of `gridse estimate` on 4,000 and on 40,000 snapshots of ieee123."""
    year = simulate("ieee123", Scenario(hours=4000))
    table = year.read("smart").to_table()
    with tempfile.TemporaryDirectory() as folder:
        model, source, out = (
            Path(folder, name) for name in ("model.safetensors", "readings.parquet", "states.parquet")
        )
        train(year.read("phasor"), "150", settings=BRIEF).save(model)
        for copies in (1, 10):
            parts = (table.assign(timestamp=table.timestamp + pd.Timedelta(hours=4000 * i)) for i in range(copies))
            pd.concat(parts).to_parquet(source)
            # A child inherits its parent's peak memory, so it reports its own.
            script = "import atexit, re; from gridse.cli.app import main; atexit.register(lambda: print(re.search("
            script += "'VmHWM.*', open('/proc/self/status').read())[0])); main()"
            command = [sys.executable, "-c", script, "estimate", model, source, "--out", out, "--overwrite"]
            start, output = time.perf_counter(), subprocess.check_output(command, text=True)
            print(f"  {4000 * copies:,} snapshots: {time.perf_counter() - start:.1f} s, {output.splitlines()[-1]}")


GROUPS = {
    group.__name__: group
    for group in (
        main_job,
        from_powers,
        large,
        deep,
        training,
        radial,
        flows,
        exact,
        exact_large,
        reference,
        readings,
        smart_meters,
        switching,
        unmetered,
        regulators,
        inverters,
        networks,
        three_phase,
        proposals,
        streaming,
    )
}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or GROUPS:
        print(f"{chosen}: {GROUPS[chosen].__doc__}")
        if sys.argv[1:]:
            GROUPS[chosen]()
