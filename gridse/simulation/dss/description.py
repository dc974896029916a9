"""A circuit as data, in OpenDSS's JSON form. A script runs once, when it is named; what is stored is never one."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gridse.errors import InputError, require

Description = dict[str, Any]
PARTS = {
    *("Name", "DefaultBaseFreq", "Bus", "Vsource", "Isource", "Line", "LineCode", "LineGeometry", "LineSpacing"),
    *("WireData", "CNData", "TSData", "Transformer", "AutoTrans", "XfmrCode", "Reactor", "Capacitor", "Load"),
    *("Generator", "PVSystem", "Storage", "RegControl", "CapControl", "XYcurve"),
}
# Properties that name a file, a library or a shape in time. A scenario brings its own shapes.
LEFT_OUT = re.compile(
    r".*file|t?(daily|yearly|duty)|growth|cvrcurve|spectrum|controlsignal|(user|shaft)(model|data)|dyn.*|debugtrace",
    re.IGNORECASE,
)
SETTINGS = re.compile(
    r"Set (EarthModel|loadmodel|loadmult|genmult|VoltageBases)=[\w.\[\] +-]+|(Open|Close) \w+\.[\w.-]+ \d+( \d+)?",
    re.IGNORECASE,
)
SOLVER = "Set mode=snapshot tolerance=1e-9 maxiterations=200 maxcontroliter=200"
SAME_PU = 1e-5


@contextmanager
def as_input_faults(name: str) -> Iterator[None]:
    """Turn OpenDSS's errors into ours."""
    require("opendssdirect", "opendss", f"The three-phase circuit {name}")
    from dss import DSSException

    try:
        yield
    except DSSException as error:
        raise InputError(f"OpenDSS cannot use {name}: {' '.join(str(error.args[-1]).split())}") from error


def new_engine() -> Any:
    """An OpenDSS of its own, which neither changes the working directory nor starts other programs."""
    import opendssdirect

    engine = opendssdirect.dss.NewContext()
    for allow in (engine.Basic.AllowChangeDir, engine.Basic.AllowEditor, engine.Basic.AllowDOScmd):
        allow(False)
    return engine


def described(script: str, name: str) -> Description:
    """Run a script, and describe the circuit that it leaves, with its controls where they settle at its own loads."""
    with as_input_faults(name), tempfile.TemporaryDirectory() as folder:
        engine = new_engine()
        engine.Basic.DataPath(folder)  # for whatever the script shows or exports
        engine.Commands(script)
        engine.Commands([SOLVER, "Solve"])
        if not engine.Solution.Converged():
            raise InputError(f"{name} has no power-flow solution at its own loads; check its units")
        solved_pu = magnitudes_pu(engine)
        description = inert(json.loads(engine.Circuit.ToJSON()))
        _note_controls(engine, description)
        again = solved_engine(description)
        again_pu = magnitudes_pu(again)
    if not all(abs(again_pu.get(node, 0.0) - vm_pu) <= SAME_PU * max(vm_pu, 1) for node, vm_pu in solved_pu.items()):
        raise InputError(
            f"{name} depends on elements or controls that gridse does not keep; it keeps {', '.join(sorted(PARTS))}"
        )
    return description


def inert(description: Description) -> Description:
    """Only the parts that make up a circuit: nothing that runs a command, or reads or writes a file."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(part) for key, part in value.items() if not LEFT_OUT.fullmatch(key)}
        return [plain(part) for part in value] if isinstance(value, list) else value

    commands = {
        key: [c for c in description.get(key, []) if SETTINGS.fullmatch(c)] for key in ("PreCommands", "PostCommands")
    }
    return {key: plain(value) for key, value in description.items() if key in PARTS} | commands


def solved_engine(description: Description, *commands: str) -> Any:
    """An engine with this circuit, solved with its controls held."""
    engine = new_engine()
    engine.Circuit.FromJSON(json.dumps(inert(description)))
    engine.Commands([*commands, SOLVER, "Set controlmode=off", "Solve"])
    return engine


def magnitudes_pu(engine: Any) -> dict[str, float]:
    """By OpenDSS's name of each node."""
    return dict(zip(engine.Circuit.AllNodeNames(), engine.Circuit.AllBusMagPu(), strict=True))


def phasors(values: Any) -> np.ndarray:
    """OpenDSS's pairs of real and imaginary parts."""
    return np.asarray(values, dtype=float).view(complex)


def _note_controls(engine: Any, description: Description) -> None:
    """The export leaves out what the controls have moved."""
    for transformer in description.get("Transformer", []):
        engine.Transformers.Name(transformer["Name"])
        transformer["Tap"] = []
        for winding in range(1, engine.Transformers.NumWindings() + 1):
            engine.Transformers.Wdg(winding)
            transformer["Tap"].append(engine.Transformers.Tap())
    for capacitor in description.get("Capacitor", []):
        engine.Capacitors.Name(capacitor["Name"])
        capacitor["States"] = [int(state) for state in engine.Capacitors.States()]
