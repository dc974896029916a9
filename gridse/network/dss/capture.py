"""From a script to a description, checked against the circuit that the script itself leaves."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gridse.errors import InputError
from gridse.network.dss.bases import bases_kv, complete_bases
from gridse.network.dss.description import CONTROLS, KINDS, LEFT_OUT, LIBRARIES, OPTIONS, Description, Part
from gridse.network.dss.engine import SOLVER, activate, as_input_faults, new_engine, open_conductors, phasors, volts
from gridse.network.dss.repairs import differing, primitives, repaired
from gridse.network.dss.script import Runner
from gridse.network.dss.syntax import pairs, word

SAME_PU = 1e-5
SNAPSHOT_MODE = 0
DRAWING = ("load.", "generator.", "pvsystem.", "storage.", "indmach012.", "windgen.", "vccs.")


def described(build: Callable[[Runner], None], name: str) -> tuple[Description, tuple[str, ...]]:
    """The circuit that is built, with its controls where they settle at its own loads, and what is left out."""
    with as_input_faults(name), tempfile.TemporaryDirectory() as folder:
        engine = new_engine()
        engine.Basic.DataPath(folder)
        build(Runner(engine, Path.cwd()))
        if engine.Solution.Mode() != SNAPSHOT_MODE:  # setting it also closes what protection has opened
            engine.Text.Command("Set mode=snapshot")
        complete_bases(engine)
        engine.Commands([SOLVER, "Solve"])
        if not engine.Solution.Converged():
            raise InputError(f"{name} has no power-flow solution at its own loads; check its units")
        description, solved_v, currents_a = _saved(engine), volts(engine), _currents_a(engine)
        # A scenario may close a disabled line, and a correction switch a capacitor on.
        may_act = (p for p in description.parts if p.label in currents_a or p.kind in ("line", "capacitor"))
        labels = [part.label for part in may_act if part.kind not in CONTROLS]
        wanted = primitives(engine, labels)
        description = repaired(description, engine, wanted)
        again = description.solved()
        if (gap_pu := _gap_pu(solved_v, volts(again), description.base_kv)) <= SAME_PU:
            return description, ()
        label, cause = _culprit(description, currents_a, _currents_a(again), differing(description, wanted))
        # What customers draw comes from a scenario or from readings, but the network must be the script's.
        if not (label.startswith(DRAWING) and again.Solution.Converged()):
            raise InputError(f"{name} cannot be kept as it is: {cause}, which moves a voltage by {gap_pu:.1g} pu")
    return description, (f"In {name}, {cause}. That is left out, which moves a voltage by {gap_pu:.1g} pu.",)


def _saved(engine: Any) -> Description:
    """As OpenDSS would save it. That has most properties right, and none of what the controls have moved."""
    from dss import DSSSaveFlags as Flags

    flags = Flags.ToString | Flags.SingleFile | Flags.IncludeDisabled | Flags.ExcludeMeterZones
    parts, opened, odd = [], [], _odd_names(engine)
    for line in re.sub(r"\n\s*~", " ", engine.Circuit.Save("", flags)).splitlines():
        if found := re.match(r'(?:New|Edit) "(\w+)\.(.*?)"(?= |$)(.*)', line):
            kind, name, given = found[1].lower(), found[2].lower(), pairs(_mended(found[3], odd))
            if kind in KINDS and "controlsignal" not in dict(given):
                kept = ((key, _tidy(value)) for key, value in given if key and value and not LEFT_OUT.fullmatch(key))
                parts.append(Part(kind, name, tuple(kept)))
    for index, part in enumerate(parts):
        if part.kind not in LIBRARIES:
            element = activate(engine, part.label)
            opened += [(part.label, *place) for place in open_conductors(element) if part.kind not in CONTROLS]
            part = part.without("enabled").plus(*[("enabled", "no")] * (not element.Enabled()))
            parts[index] = part.on_buses(element.BusNames()) if part.kind in ("transformer", "autotrans") else part
    base_kv, places, options = bases_kv(engine), {}, {}
    for index, bus in enumerate(engine.Circuit.AllBusNames()):
        engine.Circuit.SetActiveBusi(index)
        if engine.Bus.Coorddefined():
            places[bus] = [engine.Bus.X(), engine.Bus.Y()]
    for key in OPTIONS:
        engine.Text.Command(f"Get {key}")
        options[key] = _tidy(engine.Text.Result().strip("()[] "))
    description = Description(
        engine.Circuit.Name(), engine.Solution.Frequency(), options, (), tuple(opened), base_kv, places
    )
    return description.with_parts(parts)


def _odd_names(engine: Any) -> re.Pattern[str] | None:
    """Finds a value that is a name with punctuation, which OpenDSS saves without its quotes."""
    labels = [*engine.Circuit.AllElementNames()]
    names = {label.partition(".")[2] for label in labels}
    names |= {bus.split(".")[0] for label in labels for bus in activate(engine, label).BusNames()}
    odd = sorted((name for name in names if re.search(r"""[(),=!\[\]{}'"]|//""", name)), key=len, reverse=True)
    return re.compile(rf"(?i)(?<==)(\w+\.)?({'|'.join(map(re.escape, odd))})(\.\d+)*(?= |$)") if odd else None


def _mended(settings: str, odd: re.Pattern[str] | None) -> str:
    """A saved element's properties, less those without a value and the list of buses, which is read from the engine."""
    settings = re.sub(r"\b\w+=(?= |$)|\bBuses=\[.*?, \](?= |$)", "", settings)
    return odd.sub(lambda found: word(found[0]), settings) if odd else settings


def _tidy(value: str) -> str:
    """OpenDSS writes 12.47 as 12.470000000000001, and ends an array with a comma."""
    if not re.fullmatch(r"[\d\s.,|eE+-]*[\s,][\d\s.,|eE+-]*", value):
        return value.rstrip(", ")
    return re.sub(r"\d+\.\d{15,}([eE][+-]?\d+)?", lambda number: repr(float(number[0])), value).rstrip(", ")


def _currents_a(engine: Any) -> dict[str, np.ndarray]:
    """Into each element that is in service."""
    found = {}
    for label in map(str.lower, engine.Circuit.AllElementNames()):
        if (element := activate(engine, label)).Enabled():
            found[label] = phasors(element.Currents())
    return found


def _gap_pu(wanted_v: dict[str, complex], found_v: dict[str, complex], base_kv: dict[str, float]) -> float:
    gaps = (
        abs(found_v.get(node, 0) - v) / max(1000 * base_kv.get(node.rpartition(".")[0], 0), abs(v), 1)
        for node, v in wanted_v.items()
        if node.endswith((".1", ".2", ".3"))  # a neutral with nothing on it has no voltage to speak of
    )
    return float(np.nan_to_num(np.max(list(gaps)), nan=np.inf))


def _culprit(
    description: Description,
    wanted_a: dict[str, np.ndarray],
    found_a: dict[str, np.ndarray],
    unlike: dict[str, np.ndarray],
) -> tuple[str, str]:
    """The element that most differs, and why."""
    kept = {part.label for part in description.parts}
    if lost := [label for label, i_a in wanted_a.items() if label not in kept and np.abs(i_a).max(initial=0) > 0]:
        label = min(lost, key=lambda label: label.startswith(DRAWING))
        return label, f"gridse keeps no element like {label}"

    def change(label: str) -> float:
        return float(np.abs(found_a[label] - wanted_a[label]).max() / max(np.abs(wanted_a[label]).max(), 1e-3))

    customers = [label for label in found_a if label.startswith(DRAWING)]
    shunts = [label for label in found_a if label.startswith(("capacitor.", "reactor.", "fault."))]
    changed = [label for label in unlike if label in found_a]
    label = max(
        [label for label in changed if label not in customers] or changed or customers or shunts or found_a, key=change
    )
    acting = [
        other for other in wanted_a if re.match(r"(invcontrol|expcontrol|gendispatcher|storagecontroller)\.", other)
    ]
    if acting and label in customers:
        return label, f"{label} is set by a control that gridse does not keep, such as {acting[0]}"
    return label, f"{label} has a state or a model that its properties do not give"
