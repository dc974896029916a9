"""A model's file, and the tables that always go beside it."""

from pathlib import Path

from gridse.estimator import Estimator
from gridse.tables.writers import side_output, write_table


def model_paths(model: Path) -> list[Path]:
    """Of the model, of its branches, and of its meters."""
    return [model, side_output(model, "branches.csv"), side_output(model, "meters.csv")]


def write_model_files(estimator: Estimator, model: Path) -> None:
    """Write all of `model_paths`."""
    estimator.save(model)
    write_table(estimator.branches(), model_paths(model)[1])
    write_table(estimator.meters(), model_paths(model)[2])
