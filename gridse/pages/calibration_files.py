"""A calibration's files, beside its model."""

from pathlib import Path

import pandas as pd

from gridse.errors import listing
from gridse.estimator import Estimator
from gridse.files import atomic
from gridse.network.calibrated import calibrated_feeder, changed_ratios, wrong_lines
from gridse.network.corrected import changes_of, changes_table
from gridse.network.dss.circuit import Circuit
from gridse.simulation.dss.builtin import THREE_PHASE
from gridse.simulation.network_file import write_net
from gridse.simulation.simulate import CIRCUIT_ENDINGS, AnyFeeder
from gridse.tables.writers import side_output, write_table


def calibration_paths(model: Path, network: Path) -> list[Path]:
    """Of the calibrated network, and of what changed in it."""
    ending = "dss" if network.suffix.lower() in CIRCUIT_ENDINGS or str(network) in THREE_PHASE else "json"
    return [side_output(model, f"network.{ending}"), side_output(model, "lines.csv")]


def write_calibration(feeder: AnyFeeder, estimator: Estimator, paths: list[Path]) -> list[str]:
    """Write both files, and say what changed. A model that does not fit calls nothing wrong."""
    corrections, named_rows = estimator.calibration, slice(None if estimator.is_fit else 0)
    if not corrections:  # the history was too short to correct anything
        if isinstance(feeder, Circuit):
            paths[0].write_text(feeder.script(), encoding="utf-8")
        else:
            write_net(feeder.net, paths[0])
        write_table(pd.DataFrame(columns=["line"]), paths[1])
        return []
    if isinstance(feeder, Circuit):
        changes = changes_table(feeder, corrections)[named_rows]
        with atomic(paths[0]) as scratch:
            scratch.write_text(feeder.changed(changes_of(corrections)).script(), encoding="utf-8")
        write_table(changes, paths[1])
        found = [f"{count:,} of {kind}" for kind, count in changes.change.value_counts().items()]
        return [
            f"The history singles out these corrections: {listing(found)}."
            if found
            else "The history singles out no correction."
        ]
    lines = wrong_lines(feeder, corrections)[named_rows]
    write_net(calibrated_feeder(feeder, corrections).net, paths[0])
    write_table(lines, paths[1])
    named = f": {listing(lines.line)}" if len(lines) else ""
    return [
        f"The history shows {len(lines)} of {len(feeder.line_labels)} lines to be wrong{named}.",
        *changed_ratios(feeder, corrections)[named_rows],
    ]
