"""A model's file, and the tables that always go beside it."""

from pathlib import Path

from gridse.estimator import Estimator
from gridse.tables.writers import side_output, write_table


def model_paths(model: Path) -> list[Path]:
    """Of the model, of its branches, of its meters, and of the audit of its history."""
    return [model, *(side_output(model, f"{name}.csv") for name in ("branches", "meters", "findings"))]


def write_model_files(estimator: Estimator, model: Path) -> None:
    """Write all of `model_paths`."""
    estimator.save(model)
    write_table(estimator.branches(), model_paths(model)[1])
    write_table(estimator.meters(), model_paths(model)[2])
    write_table(estimator.findings(), model_paths(model)[3])
