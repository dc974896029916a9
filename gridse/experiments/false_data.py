"""A defender's test of gridse's own bad-data detector, on simulated readings only."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.errors import InputError
from gridse.estimator import Estimator, train
from gridse.evaluation.scores import Record, Voltages, rms
from gridse.experiments.comparison import seeds
from gridse.experiments.options import Options
from gridse.experiments.summary import Columns, mean, page, table, where
from gridse.experiments.tampering import Proxy, consistent_shift, random_shift
from gridse.learn.settings import Settings
from gridse.pages.charts import lines
from gridse.pages.page import Block, Page
from gridse.progress import track
from gridse.simulation.scenario import Scenario
from gridse.simulation.simulate import Simulation, simulate
from gridse.solve.estimate import Estimate
from gridse.tables.schema import Status
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import validation_rows

FALSE_ALARM_RATE = 0.01
SIZES, PROTECTED_SIZE = (0.1, 0.3, 1.0), 1.0
WEEK_HOURS, LEAST_HOURS = 168, 840
CONSISTENT = "model-consistent"
COLUMNS: Columns = {"detected": ("detected", "{:.1%}"), "unnoticed error [pu]": ("unnoticed_error_pu", "{:.1e}±")}
COMPARABLE = (
    "The paper gives no figures for this task. The size is the share by which the power of 30% of the customers is "
    "overstated. All data is synthetic, and the score is that of the real estimator, never of a proxy."
)


@dataclass(frozen=True)
class Detector:
    """An alarm is a snapshot that is corrected or suspect, or whose residual passes a threshold."""

    estimator: Estimator
    threshold_pu: float

    @classmethod
    def calibrated(cls, estimator: Estimator, clean: Snapshots) -> "Detector":
        """With the threshold at which the set share of clean snapshots raise an alarm."""
        scores = _scores(estimator.assess(clean).estimate)
        return cls(estimator, min(float(np.quantile(scores, 1 - FALSE_ALARM_RATE, method="higher")), 1e9))

    def score(self, readings: Snapshots, truth: Snapshots) -> Record:
        """The share of alarms, and the error of the snapshots without one."""
        estimate = self.estimator.assess(readings).estimate
        alarms = _scores(estimate) > self.threshold_pu
        distance_pu = Voltages.of(estimate).distance_pu(Voltages.read(truth, self.estimator.nodes))
        return {"detected": float(alarms.mean()), "unnoticed_error_pu": rms(distance_pu[~alarms])}


def run(options: Options) -> Page:
    """The seeds change the meters' noise, the tampering and the proxies."""
    feeder, hours = options.pick("bus8", "ieee123", "ieee123"), options.sample_count(3400, 8760, 8760)
    if hours < LEAST_HOURS:
        raise InputError(f"--samples counts hours here, and five weeks take {LEAST_HOURS}")
    year = simulate(feeder, Scenario(hours=hours, seed=seeds(options)[0]))
    # On a fixed network the refined estimate does not depend on how far its DipDNN was trained.
    estimator = train(year.read("phasor"), year.feeder.source_buses, settings=Settings(steps=50), device=options.device)
    records = [record for seed in seeds(options) for record in _trial(year, estimator, seed, options)]

    open_, guarded = where(records, protected="none"), where(records, tampering=CONSISTENT, size=PROTECTED_SIZE)
    largest = {
        r["tampering"]: mean(open_, "detected", tampering=r["tampering"], size=SIZES[-1]) for r in open_ if r["size"]
    }
    verdict = [
        f"On {feeder}, at {mean(records, 'detected', tampering='none'):.1%} false alarms, the largest tampering "
        f"is detected in: {'; '.join(f'{name} {share:.0%}' for name, share in largest.items())}.",
        "Readings that fit another power flow are the blind spot of a one-snapshot test. The error then is "
        f"{mean(guarded, 'unnoticed_error_pu', protected='none'):.1e} pu, against "
        f"{mean(records, 'unnoticed_error_pu', tampering='none'):.1e} on clean readings. A protected meter at the "
        f"feeder head raises detection to {mean(guarded, 'detected', protected='feeder head'):.0%}.",
        COMPARABLE,
    ]
    protection = [r for r in records if r["size"] == PROTECTED_SIZE and r["tampering"] == CONSISTENT]
    headline = [
        table("Tampering with any meter", open_, ["tampering", "size"], COLUMNS),
        table(f"Model-consistent, of size {PROTECTED_SIZE}, with protected meters", protection, ["protected"], COLUMNS),
    ]
    tampered = [record for record in open_ if record["size"]]
    plots = [
        lines("Detection", tampered, "size", "detected", "tampering", ("size", "share detected"), logs="x"),
        lines(
            "What goes unnoticed",
            tampered,
            "size",
            "unnoticed_error_pu",
            "tampering",
            ("size", "error [pu]"),
            logs="xy",
        ),
    ]
    sections: dict[str, list[Block]] = {"By size": [plots]}
    return page("False data", options, verdict, headline, sections, data="synthetic", feeder=feeder, scores=records)


def _trial(year: Simulation, estimator: Estimator, seed: int, options: Options) -> list[Record]:
    rng, held_out = np.random.default_rng(seed), estimator.held_out(year.exact.timestamps)
    smart = replace(year, scenario=replace(year.scenario, noise_seed=1 + seed)).read("smart")
    recorded = smart.rows(~held_out)
    detector = Detector.calibrated(estimator, recorded.rows(validation_rows(recorded.timestamps)))
    steps, layout = options.step_count(50, 150, 2000), estimator.layout
    proxies = {
        "proxy from a week": Proxy.learn(recorded.rows(slice(WEEK_HOURS)), layout, steps, seed),
        "proxy from all weeks": Proxy.learn(recorded, layout, steps, seed),
    }
    rows = np.sort(rng.permutation(np.flatnonzero(held_out))[: options.pick(100, 200, 2000)])
    hours, clean, trials = year.rows(rows), smart.rows(rows), []
    for size in SIZES:
        consistent = consistent_shift(hours, clean.channels, size, rng)
        shifts = {"random": random_shift(consistent, rng), CONSISTENT: consistent}
        shifts |= {name: proxy.shift(clean.values, consistent) for name, proxy in proxies.items()}
        trials += [(name, size, "none", shift) for name, shift in shifts.items()]
        if size == PROTECTED_SIZE:
            trials += [(CONSISTENT, size, name, consistent * ~kept) for name, kept in _protections(recorded).items()]
    untouched = detector.score(smart.rows(held_out), year.exact.rows(held_out))
    return [{"tampering": "none", "size": 0.0, "protected": "none", "seed": seed} | untouched] + [
        {"tampering": name, "size": size, "protected": protected, "seed": seed}
        | detector.score(replace(clean, values=clean.values + shift), hours.exact)
        for name, size, protected, shift in track(trials, "Tampering")
    ]


def _protections(recorded: Snapshots) -> dict[str, np.ndarray]:
    """Which channels cannot be changed. The voltmeters are those whose readings vary most."""
    is_head = np.array([channel.line is not None for channel in recorded.channels])
    swing_pu = recorded.values.std(axis=0) * [channel.quantity == "vm_pu" for channel in recorded.channels]
    rank = (-swing_pu).argsort().argsort()
    return {
        "1 voltmeter": rank < 1,
        "4 voltmeters": rank < 4,
        "feeder head": is_head,
        "head and 4": is_head | (rank < 4),
    }


def _scores(estimate: Estimate[np.ndarray]) -> np.ndarray:
    is_flagged = (estimate.status == Status.suspect) | ~np.isnan(estimate.set_aside).all(axis=1)
    return np.where(is_flagged, np.inf, estimate.residual)
