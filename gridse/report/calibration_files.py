"""A calibration's files, beside its model."""

from pathlib import Path
from typing import Any

from gridse.errors import listing
from gridse.network.calibrated import calibrated_feeder, changed_ratios, wrong_lines
from gridse.network.feeder import Feeder
from gridse.simulation.network_file import write_net
from gridse.tables.writers import side_output, write_table


def calibration_paths(model: Path) -> list[Path]:
    """Of the calibrated network, and of its changed lines."""
    return [side_output(model, "network.json"), side_output(model, "lines.csv")]


def write_calibration(feeder: Feeder, corrections: dict[str, Any], model: Path) -> list[str]:
    """Write both files, and say what changed."""
    network_path, lines_path = calibration_paths(model)
    lines = wrong_lines(feeder, corrections)
    write_net(calibrated_feeder(feeder, corrections).net, network_path)
    write_table(lines, lines_path)
    named = f": {listing(lines.line)}" if len(lines) else ""
    return [
        f"The history shows {len(lines)} of {len(feeder.line_labels)} lines to be wrong{named}.",
        *changed_ratios(feeder, corrections),
    ]
