"""A file with a sound checksum is still refused unless it fits the schema and makes a feeder."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import gridse
from gridse.storage.model_file import checksum

FORMAT1 = Path(__file__).parents[1] / "fixtures" / "format1"


@pytest.fixture(scope="module")
def files(bus8, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    bus8.estimator.save(folder / "balanced")
    gridse.load(FORMAT1 / "three_phase.safetensors").save(folder / "phases")
    return {"balanced": folder / "balanced", "phases": folder / "phases", "format1": FORMAT1 / "phasor.safetensors"}


def rewritten(source, path, change, *, seal=True):
    with safe_open(source, "np") as file:
        header = json.loads(file.metadata()["gridse"])
    arrays = {name: array.copy() for name, array in load_file(source).items()}
    change(header, arrays)
    if seal:
        header["sha256"] = checksum(header, arrays)
    save_file(arrays, path, {"gridse": json.dumps(header)})
    return path


def filled(name, value):
    return lambda _, arrays: arrays[name].fill(value)


def mapped(name, change):
    return lambda _, arrays: arrays.update({name: change(arrays[name]).copy()})


@pytest.mark.parametrize("kind", ["balanced", "phases"])
def test_a_model_keeps_its_bytes(files, kind, tmp_path):
    gridse.load(files[kind]).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == files[kind].read_bytes()


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("balanced", lambda _, arrays: arrays.pop("node.doubt"), "lacks the tensor node.doubt"),
        ("balanced", lambda _, arrays: arrays.update(more=np.ones(1)), "unknown tensor more"),
        ("balanced", mapped("branch.z_pu", np.float32), "branch.z_pu must be float64"),
        ("balanced", mapped("branch.z_pu", np.ravel), "branch.z_pu must have 2 dimensions"),
        ("balanced", mapped("branch.z_pu", lambda z: z[1:]), "branch.z_pu must have the shape"),
        ("balanced", mapped("load.loadings_mva", lambda a: a[..., 1:]), "load.loadings_mva must have the shape"),
        ("balanced", filled("branch.z_pu", np.nan), "branch.z_pu must be finite"),
        ("balanced", filled("branch.tap_std", -1), "not negative"),
        ("balanced", filled("branch.ends", 1000), "indices of the buses"),
        ("balanced", filled("load.bus", -1), "indices of the buses"),
        ("balanced", filled("meter.branch", -2), "indices of the branches"),
        ("balanced", filled("branch.ends", 0), "no source reaches bus 2, 3"),
        ("balanced", filled("branch.turns", 0), "ratio of zero"),
        ("balanced", filled("load.bus", 1), "begin with the load nodes"),
        ("balanced", filled("load.own_covariance", -1), "covariances"),
        ("balanced", filled("meter.channel", 0), "reads no flow"),
        ("balanced", filled("meter.bus", 7), "neither at an end of its branch"),
        ("balanced", lambda header, _: header["branches"].pop(), "each branch must have a label"),
        ("balanced", lambda header, _: header["layout"].update(sources=[99]), "indices of its nodes"),
        ("balanced", lambda header, _: header["layout"].update(sources=[]), "no source"),
        (
            "balanced",
            lambda header, _: header["layout"]["channels"].append(["p_mw", "x", *[None] * 3]),
            "p_mw at bus x",
        ),
        ("balanced", lambda header, _: header["notes"].pop("snapshots"), "notes lack snapshots"),
        ("balanced", lambda header, _: header.update(format_version=0), "no format version"),
        ("balanced", lambda header, _: header.update(timezone="Mars/Base"), "zone 'Mars/Base' is not known"),
        ("balanced", filled("dipdnn.fixed.picks", 99), "an equation for each unknown"),
        ("balanced", mapped("trust.to_shifts", lambda _: np.zeros((0, 3))), "must have 0 columns"),
        ("phases", lambda _, arrays: arrays.pop("mutual.z_pu"), "lacks the tensor mutual.z_pu"),
        ("phases", filled("bus.site", 0), "over three phases"),
        ("phases", filled("bus.phase", 3), "indices of the phases"),
        ("phases", mapped("branch.bundle", lambda bundles: np.roll(bundles, 1)), "must join two sites"),
        ("phases", filled("mutual.branches", 0), "must lie in one place"),
        ("phases", lambda header, _: header["layout"].update(wiring=[["x", None, {"a": 1}]]), "at its nodes"),
        ("format1", filled("twin.response", np.inf), "twin.response must be finite"),
    ],
)
def test_a_file_that_breaks_the_format_is_refused(files, tmp_path, kind, change, cause):
    with pytest.raises(gridse.InputError, match=f"damaged gridse model: .*{cause}"):
        gridse.load(rewritten(files[kind], tmp_path / "model", change))


@pytest.mark.parametrize(
    "change",
    [
        lambda header, _: header["layout"]["channels"].reverse(),
        lambda header, _: header["branches"].reverse(),
        mapped("envelope.range", np.ravel),
    ],
)
def test_the_checksum_covers_the_header_and_the_shapes(files, tmp_path, change):
    with pytest.raises(gridse.InputError, match="checksum"):
        gridse.load(rewritten(files["balanced"], tmp_path / "model", change, seal=False))
