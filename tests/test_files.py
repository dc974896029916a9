import subprocess
import sys
import time

import pandas as pd
import pytest

from gridse import InputError
from gridse.files import staged


def test_of_two_runs_to_one_output_the_later_is_refused_and_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="--overwrite"), staged(tmp_path, overwrite=False) as scratch:
        for name in "ab":
            (scratch / name).write_text("ours")
        (tmp_path / "b").write_text("theirs")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b": "theirs"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without telling it")
def test_a_terminated_estimate_clears_its_scratch_files(bus8, tmp_path, monkeypatch):
    out, scratch = tmp_path / "out", tmp_path / "scratch"
    out.mkdir(), scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    bus8.estimator.save(tmp_path / "model")
    year = bus8.history.readings
    years = [year.assign(timestamp=year.timestamp + pd.Timedelta(days=365 * n)) for n in range(6)]
    pd.concat(years).to_parquet(tmp_path / "long.parquet")
    words = "estimate", tmp_path / "model", tmp_path / "long.parquet", "--out", out / "states.csv"
    with subprocess.Popen([sys.executable, "-m", "gridse", *words]) as process:
        while process.poll() is None and not any(out.glob(".gridse-*/*")):
            time.sleep(0.005)
        process.terminate()
    assert process.returncode == 143 and not any(out.iterdir()) and not any(scratch.glob("gridse-*"))
