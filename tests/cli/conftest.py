import sys

import pytest

from gridse.cli.app import main
from gridse.evaluation import timing


@pytest.fixture
def gridse(monkeypatch, capsys, tmp_path):
    """Runs a command in a scratch folder, checks its exit status, and gives its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "MOST_REPEATS", 1)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["gridse", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        output = "".join(capsys.readouterr())
        assert ended.value.code == status, output
        return output

    return run
