"""The first format of a stored circuit, which was OpenDSS's own JSON."""

import json
import re
from typing import Any

from gridse.network.dss.capture import described
from gridse.network.dss.description import KINDS, LEFT_OUT, Description
from gridse.network.dss.script import Runner

HEADINGS = ("name", "defaultbasefreq", "bus", *KINDS)
SETTINGS = re.compile(
    r"Set (EarthModel|loadmodel|loadmult|genmult|VoltageBases)=[\w.\[\] +-]+|(Open|Close) \w+\.[\w.-]+ \d+( \d+)?",
    re.IGNORECASE,
)


def from_first_format(stored: dict[str, Any], name: str) -> Description:
    """Only the parts that make up a circuit are read: nothing that runs a command, or reads or writes a file."""
    commands = {key: list(filter(SETTINGS.fullmatch, stored.get(key, []))) for key in ("PreCommands", "PostCommands")}
    inert = {key: _plain(value) for key, value in stored.items() if key.lower() in HEADINGS} | commands

    def build(runner: Runner) -> None:
        runner.engine.Circuit.FromJSON(json.dumps(inert))
        runner.engine.Text.Command("Set controlmode=off")

    return described(build, name)[0]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items() if not LEFT_OUT.fullmatch(key.lower())}
    return [_plain(part) for part in value] if isinstance(value, list) else value
