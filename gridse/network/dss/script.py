"""Running a user's script so that it builds its circuit and writes none of the user's files.

OpenDSS writes where it reads, and `Compile`, `CD` and `Set DataPath` move that place. So those commands are followed
here, OpenDSS stays in a scratch folder, and each file that it is to read is named in full.
"""

import re
from pathlib import Path
from typing import Any

from gridse.errors import InputError
from gridse.network.dss.syntax import bare, matches, pairs, spelled_out, word

# They only report, write files, start programs or copy the circuit.
SKIPPED = {
    *("save", "show", "plot", "dump", "export", "exportoverloads", "exportvviolations", "fileedit", "formedit"),
    *("alignfile", "top", "di_plot", "comparecases", "yearlycurves", "visualize", "closedi", "doscmd", "distribute"),
    *("cvrtloadshapes", "vdiff", "help", "comhelp", "about", "panel", "quit", "connect", "disconnect", "rephase"),
    *("newactor", "clone", "wait", "abort"),
}
SKIPPED_OPTIONS = {
    *("datapath", "casename", "editor", "demandinterval", "diverbose", "overloadreport", "voltexceptionreport"),
    *("tracecontrol", "log", "querylog", "recorder", "showexport", "parallel", "activeactor", "cpu"),
}
READERS = ("buscoords", "latlongcoords", "giscoords", "uuids")
FILE_KEY = re.compile(r"(pq)?csv\w*|sng\w*|dbl\w*|file")
# What writes a shape, a monitor or a trace to a file.
WRITING_KEY, WRITING_ACTION = re.compile(r"debug\w*"), re.compile(r"(d|s|z).*", re.IGNORECASE)
MAX_DEPTH = 50


class Runner:
    """Passes commands to an engine whose data path is a scratch folder."""

    def __init__(self, engine: Any, folder: Path) -> None:
        self.engine, self.folder, self.depth = engine, folder, 0
        about = engine.Executive
        self.commands = [about.Command(index + 1).lower() for index in range(about.NumCommands())]
        self.options = [about.Option(index + 1).lower() for index in range(about.NumOptions())]

    def run(self, script: str, name: str) -> None:
        """Each line in turn."""
        from dss import DSSException

        in_comment = False
        for number, line in enumerate(re.split(r"\r\n|\r|\n", script), 1):
            if in_comment := in_comment or line.lstrip().startswith("/*"):
                in_comment = "*/" not in line
                continue
            try:
                self._run_line(line.replace("\0", " ").replace("\x1a", " "))
            except DSSException as error:
                cause = " ".join(str(error.args[-1]).split())
                raise InputError(f"OpenDSS cannot use {name}, line {number}: {cause}") from error

    def run_file(self, path: Path, *, stay: bool = False) -> None:
        """Its own folder is where its files are looked for."""
        if self.depth >= MAX_DEPTH:
            raise InputError(f"OpenDSS cannot use {path.name}: it redirects to itself")
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"OpenDSS cannot use {path}: {error.strerror}") from error
        try:
            text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("latin-1")
        before, self.folder, self.depth = self.folder, path.absolute().parent, self.depth + 1
        self.run(text, path.name)
        self.folder, self.depth = path.absolute().parent if stay else before, self.depth - 1

    def _run_line(self, line: str) -> None:
        words = pairs(line)
        if not words:
            return
        command = "" if words[0][0] else spelled_out(self._value(words[0][1]).lower(), self.commands)
        argument = words[1][1] if len(words) > 1 else ""
        if command in ("redirect", "compile"):
            path = self._path(argument)
            self.run_file(path if path.is_file() else self._path(f"{argument}.dss", path), stay=command == "compile")
        elif command == "cd":
            self.folder = self._path(argument)
        elif command in READERS:
            self.engine.Text.Command(f"{command} {word(str(self._path(argument)))}")
        elif command in ("set", "solve"):
            self.engine.Text.Command(" ".join([command, *self._options(line)]))
        elif command == "estimate":  # it allocates the loads, and then exports
            self.engine.Text.Command("AllocateLoads")
        elif command == "var":
            self.engine.Text.Command(line)
        elif command not in SKIPPED:
            self.engine.Text.Command(self._edited(line) if _may_name_files(words) else line)

    def _options(self, line: str) -> list[str]:
        """Those that are kept, each with its name: a value without one is for the option after the last."""
        kept, name = [], ""
        for found in matches(line)[1:]:
            following = self.options[(self.options.index(name) + 1) % len(self.options) if name in self.options else 0]
            name = spelled_out(bare(found["key"]).lower(), self.options) if found["key"] else following
            if name == "datapath":
                self.folder = self._path(bare(found["value"] or ""))
            elif name not in SKIPPED_OPTIONS:
                kept.append(f"{name}={self._array(found['value'] or '')}")
        return kept

    def _edited(self, line: str) -> str:
        kept = []
        for found in matches(line):
            key, value = bare(found["key"] or "").lower().rpartition(".")[2], found["value"] or '""'
            if FILE_KEY.fullmatch(key):
                value = word(str(self._path(bare(value))))
            elif WRITING_KEY.fullmatch(key):
                value = "no"
            elif key == "action" and WRITING_ACTION.fullmatch(bare(value)):
                continue
            kept.append(f"{found['key']}={self._array(value)}" if found["key"] else self._array(value))
        return " ".join(kept)

    def _array(self, value: str) -> str:
        """An array may be in a file, as in `(file=shape.csv column=2)`."""
        inner = pairs(bare(value)) if "=" in value else []
        if not inner or not FILE_KEY.fullmatch(inner[0][0]):
            return value
        inner[0] = inner[0][0], str(self._path(inner[0][1]))
        return word(" ".join(f"{key}={word(text)}" if key else word(text) for key, text in inner), is_array=True)

    def _value(self, text: str) -> str:
        """With a variable of the script replaced."""
        if not (variable := re.match(r"@[^.^]+", text)):
            return text
        self.engine.Text.Command(f"var {variable[0]}")
        return bare(self.engine.Text.Result()) + text[variable.end() :]

    def _path(self, text: str, otherwise: Path | None = None) -> Path:
        """Most scripts were written on Windows, which has backslashes and ignores case."""
        path = Path()
        for part in (self.folder / self._value(text).replace("\\", "/")).parts:
            others = path.iterdir() if path.is_dir() and not (path / part).exists() else ()
            path = next((other for other in others if other.name.lower() == part.lower()), path / part)
        return path if path.exists() or otherwise is None else otherwise


def _may_name_files(words: list[tuple[str, str]]) -> bool:
    keys = [key.rpartition(".")[2] for key, _ in words]
    is_special = any(key == "action" or FILE_KEY.fullmatch(key) or WRITING_KEY.fullmatch(key) for key in keys)
    return is_special or any("=" in value for _, value in words)
