import pandas as pd
import pytest

from gridse import InputError
from gridse.fleet.manifest import Entry, read_manifest


def read(folder, text):
    (folder / "fleet.csv").write_text(text)
    return read_manifest(folder / "fleet.csv")


def test_paths_are_relative_to_the_manifest(tmp_path, caplog):
    entries = read(
        tmp_path,
        "Feeder,History,Source bus,Source bus 2,Readings,Network,Owner\n"
        "007,a.csv,1; 2,3,new.csv,net.json,us\n,,,,,,\nb,sim,,,,,\n",
    )
    assert entries == [
        Entry("007", tmp_path / "a.csv", tmp_path / "new.csv", ("1", "2", "3"), tmp_path / "net.json"),
        Entry("b", tmp_path / "sim", tmp_path / "sim"),
    ]
    assert "not used: Owner" in caplog.text


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_readings_alone_are_the_history(tmp_path, ending):
    table = pd.DataFrame({"name": [1, 2], "readings": ["a.csv", "b"], "source_bus": [150, None]})
    getattr(table, f"to_{ending}".replace("xlsx", "excel"))(tmp_path / f"fleet.{ending}", index=False)
    assert read_manifest(tmp_path / f"fleet.{ending}") == [
        Entry("1", tmp_path / "a.csv", tmp_path / "a.csv", ("150",)),
        Entry("2", tmp_path / "b", tmp_path / "b"),
    ]


def test_all_faults_come_at_once(tmp_path):
    (tmp_path / "a.csv").touch()
    with pytest.raises(InputError) as raised:
        read(tmp_path, "name,history,source_bus\nNorth,x,1\nnorth,x,1\n../up,x,1\n,x,1\nc,,1\nd,a.csv,\ne,x\n")
    assert [fault.split(": ", 1)[1] for fault in raised.value.faults] == [
        "fewer cells than the header's 3 (cut short, or a quote not closed?): row 8",
        "no name: row 5",
        "'../up' cannot be a folder's name: row 4",
        "the name 'North' is repeated, letter case aside: rows 2, 3",
        "no history: row 6",
        "no source_bus, which only a simulation or a network can stand in for: row 7",
    ]


@pytest.mark.parametrize("name", ["..", ".hidden", "a/b", "a\\b", "c:", "NUL", "end.", "Summary.csv", "x" * 300])
def test_unsafe_names_are_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot be a folder's name"):
        read(tmp_path, f"name,history\n{name},sim\n")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("name,history\n", "no feeder is listed"),
        ("name,source_bus\na,1\n", "no header row with a name column and a history column"),
        ("name,feeder,history\na,b,c\n", "several columns give the name: name, feeder"),
    ],
)
def test_faulty_tables(tmp_path, text, fault):
    with pytest.raises(InputError, match=fault):
        read(tmp_path, text)
