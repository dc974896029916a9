"""Each feature's time through each interface that users call, on a small input and on a large one."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from gridse.estimation.streaming import estimate_file
from gridse.estimator import Estimator
from gridse.evaluation.benchmark import timing
from gridse.evaluation.scores import Record
from gridse.progress import quietly, track
from gridse.studies.study import Study
from gridse.tables.exports import import_exports
from gridse.tables.schema import Limits
from gridse.tables.snapshots import Snapshots
from gridse.tables.writers import write_table

# The small input, in snapshots: a live one, or a day for the features that follow time.
SMALL = {"import": 24, "estimate": 1, "flows": 1, "audit": 24, "report": 24, "hosting": 24}
FILES = {"Parquet": ".parquet", "CSV": ".csv"}
NOMINAL_VOLTS = 240
Calls = dict[str, Callable[[], object]]


def interface_timings(estimator: Estimator, readings: Snapshots) -> Iterator[Record]:
    """The readings are in time order, an hour apart. A command reads and writes Parquet, and its start counts."""
    with tempfile.TemporaryDirectory() as scratch, quietly():
        folder = Path(scratch)
        estimator.save(folder / "model")
        for count in track(sorted({*SMALL.values(), len(readings)}), "Timing the interfaces"):
            some = readings.rows(slice(count))
            table = _written(some, folder)
            for feature in (name for name, small in SMALL.items() if count in (small, len(readings))):
                for interface, call in _calls(feature, estimator, some, table, folder).items():
                    yield {"feature": feature, "interface": interface, "snapshots": count, "seconds": _seconds(call)}


def _written(readings: Snapshots, folder: Path) -> pd.DataFrame:
    """The table, which is also saved as it is and as a meter export with its map."""
    table = readings.to_table()
    read = table.dropna(subset=["bus", "p_mw"])
    meters = "M" + read["bus"] + read.get("phase", pd.Series("", read.index)).fillna("")
    export = pd.DataFrame({"meter": meters, "timestamp": read["timestamp"], "kW": 1000 * read["p_mw"]})
    export = export.assign(kvar=1000 * read["q_mvar"], volts=NOMINAL_VOLTS * read["vm_pu"])
    places = read.filter(["bus", "phase"]).assign(meter=meters, nominal_volts=NOMINAL_VOLTS)
    write_table(places.drop_duplicates(), folder / "map.csv")
    for ending in FILES.values():
        write_table(table, folder / f"readings{ending}")
        write_table(export, folder / f"export{ending}")
    return table


def _calls(feature: str, estimator: Estimator, readings: Snapshots, table: pd.DataFrame, folder: Path) -> Calls:
    def command(*words: str) -> Calls:
        line = [sys.executable, "-m", "gridse", *words, "--overwrite"]
        return {"command": partial(subprocess.run, line, cwd=folder, check=True, capture_output=True)}

    def imported(ending: str) -> None:
        found = import_exports([folder / f"export{ending}"], folder / "map.csv", timezone="UTC")
        write_table(found.readings, folder / f"out{ending}")

    def estimated(ending: str) -> None:
        flows = folder / f"flows{ending}" if feature == "flows" else None
        estimate_file(estimator, folder / f"readings{ending}", folder / f"out{ending}", flows=flows)

    def studied(source: pd.DataFrame | Path) -> object:
        study = Study.of(estimator, source)
        if feature == "audit":
            return study.estimator.audit(study.readings)
        return study.report(Limits(), None, None) if feature == "report" else study.hosting(Limits(), "9-15", None)

    if feature == "import":
        words = "import", "export.parquet", "--meter-map", "map.csv", "--timezone", "UTC", "--out", "out.parquet"
        return {name: partial(imported, ending) for name, ending in FILES.items()} | command(*words)
    if feature not in ("estimate", "flows"):
        sources = {"DataFrame": table} | {name: folder / f"readings{ending}" for name, ending in FILES.items()}
        calls: Calls = {name: partial(studied, source) for name, source in sources.items()}
        return calls | command(feature, "model", "readings.parquet")
    calls = {}
    if feature == "estimate":
        calls["arrays"] = partial(estimator.estimate_array, *estimator.prepared(readings).arrays)
    calls["DataFrame"] = partial(getattr(estimator, feature), table)
    calls |= {name: partial(estimated, ending) for name, ending in FILES.items()}
    flows = ("--flows", "flows.parquet") * (feature == "flows")
    return calls | command("estimate", "model", "readings.parquet", "--out", "out.parquet", *flows)


def _seconds(call: Callable[[], object]) -> float:
    """A slow job gains nothing from a warm-up, and is timed once."""
    start = time.perf_counter()
    call()
    first_s = time.perf_counter() - start
    return first_s if first_s > timing.ENOUGH_S / timing.LEAST_REPEATS else timing.timed(call)[0]
