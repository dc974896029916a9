"""A model's file, and the tables that go beside it."""

from pathlib import Path
from typing import TYPE_CHECKING

from gridse.estimator import Estimator
from gridse.tables.writers import side_output, write_table

if TYPE_CHECKING:
    from gridse.simulation.simulate import AnyFeeder


def model_paths(model: Path, network: Path | None = None) -> list[Path]:
    """Of the model, its branches, its meters and the audit of its history, and then those of any calibration."""
    paths = [model, *(side_output(model, f"{name}.csv") for name in ("branches", "meters", "findings"))]
    if network is None:
        return paths
    from gridse.pages.calibration_files import calibration_paths

    return paths + calibration_paths(model, network)


def write_model_files(
    estimator: Estimator, model: Path, network: Path | None = None, feeder: "AnyFeeder | None" = None
) -> list[str]:
    """Write all of `model_paths`, and say what changed in the `feeder` that was opened from the `network`."""
    paths = model_paths(model, network)
    estimator.save(model)
    for table, path in zip((estimator.branches(), estimator.meters(), estimator.findings()), paths[1:], strict=False):
        write_table(table, path)
    if feeder is None:
        return []
    from gridse.pages.calibration_files import write_calibration

    return write_calibration(feeder, estimator, paths[-2:])
