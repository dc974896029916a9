"""A circuit as data: its elements, each with its properties in order. The commands that build it are written here."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

from gridse.errors import InputError
from gridse.network.dss.engine import SOLVER, new_engine
from gridse.network.dss.syntax import word

LIBRARIES = ("xycurve", "wiredata", "cndata", "tsdata", "linespacing", "linegeometry", "linecode", "xfmrcode")
CONTROLS = ("regcontrol", "capcontrol")
# In the order of building, which is also that of the buses.
KINDS = (
    *LIBRARIES,
    *("vsource", "line", "isource", "load", "transformer", "capacitor", "reactor", "fault"),
    *("generator", "storage", "pvsystem", "autotrans"),
    *CONTROLS,
)
# Properties that name a file, a library or a shape in time, and those that act. A scenario brings its own shapes.
LEFT_OUT = re.compile(
    r".*file|t?(daily|yearly|duty)|growth|cvrcurve|spectrum|controlsignal|(user|shaft)(model|data)|dyn.*|debugtrace"
    r"|like|reset|tapnum|refuel|wdgcurrents"
)
# Any other value with "=" in it would be read as the name of a file.
NAMING = ("bus", "bus1", "bus2", "vbus", "linecode", "geometry", "xfmrcode", "element", "transformer", "capacitor")
OPTIONS = ("earthmodel", "loadmodel", "loadmult", "genmult", "longlinecorrection", "voltagebases")


@dataclass(frozen=True)
class Part:
    """An element, or an entry of a library."""

    kind: str
    name: str
    properties: tuple[tuple[str, str], ...]

    @property
    def label(self) -> str:
        """OpenDSS's name for it."""
        return f"{self.kind}.{self.name}"

    def plus(self, *properties: tuple[str, Any]) -> "Part":
        """With these set last."""
        return replace(self, properties=(*self.properties, *((key, str(value)) for key, value in properties)))

    def without(self, *keys: str) -> "Part":
        """With these never set."""
        return replace(self, properties=tuple(pair for pair in self.properties if pair[0] not in keys))

    def on_buses(self, buses: list[str]) -> "Part":
        """With each terminal at a bus and its conductors, such as `n7.1.2`."""
        if self.kind in ("transformer", "autotrans"):
            # The properties of a winding follow its number, so only the last run of numbers and buses may go.
            kept = list(self.without("buses", "bus").properties)
            while kept and kept[-1][0] == "wdg":
                kept.pop()
            places = (pair for index, bus in enumerate(buses) for pair in (("wdg", index + 1), ("bus", bus)))
            return replace(self, properties=tuple(kept)).plus(*places)
        given = {f"bus{index + 1}": bus for index, bus in enumerate(buses)}
        moved = replace(self, properties=tuple((key, given.get(key, value)) for key, value in self.properties))
        return moved.plus(*((key, bus) for key, bus in given.items() if key not in dict(self.properties)))

    def settings(self) -> str:
        """Only what makes up an element: nothing that runs a command, or reads or writes a file."""
        for key, value in self.properties:
            if key not in _properties().get(self.kind, ()) or ("=" in value and key not in NAMING):
                raise InputError(f"{self.label} has a setting that gridse does not keep: {key}={value}")
        return " ".join(f"{key}={word(value, is_array=key not in NAMING)}" for key, value in self.properties)


@dataclass(frozen=True)
class Description:
    """All that a circuit's voltages depend on."""

    name: str
    frequency_hz: float
    options: dict[str, str]
    parts: tuple[Part, ...]
    opened: tuple[tuple[str, int, int], ...]
    """The element, terminal and conductor of each break."""
    base_kv: dict[str, float]
    """Of each bus, to earth."""
    places: dict[str, list[float]]

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Description":
        """The reverse of `data`."""
        parts = (Part(str(kind), str(name), ()).plus(*map(tuple, given)) for kind, name, given in data["parts"])
        return cls(
            str(data["name"]),
            float(data["frequency_hz"]),
            {key: str(data["options"][key]) for key in OPTIONS},
            tuple(parts),
            tuple((str(label), int(terminal), int(conductor)) for label, terminal, conductor in data["opened"]),
            {bus: float(kv) for bus, kv in data["base_kv"].items()},
            {bus: [float(x), float(y)] for bus, (x, y) in data["places"].items()},
        )

    def data(self) -> dict[str, Any]:
        """For JSON."""
        parts = [[part.kind, part.name, part.properties] for part in self.parts]
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"parts": parts}

    def with_parts(self, changed: list[Part]) -> "Description":
        """With these in place of the parts of the same label; the others are added."""
        parts = {part.label: part for part in (*self.parts, *changed)}
        return replace(self, parts=tuple(sorted(parts.values(), key=lambda part: KINDS.index(part.kind))))

    def building(self, *, opened: bool = False) -> Iterator[str]:
        """The commands that make its elements, with their breaks or without."""
        yield from ("Clear", f"Set DefaultBaseFrequency={self.frequency_hz}", f"New {word(f'Circuit.{self.name}')}")
        for key, value in self.options.items():
            if not re.fullmatch(r"[\w., +-]*", value):
                raise InputError(f"the option {key} cannot be {value!r}")
            yield from [f"Set {key}={word(value, is_array=True)}"] * bool(value)
        for part in self.parts:
            if part.kind not in KINDS:
                raise InputError(f"gridse keeps no element like {part.label}")
            yield f"{'Edit' if part.label == 'vsource.source' else 'New'} {word(part.label)} {part.settings()}"
        if opened:
            yield from (f"Open {word(label)} {terminal} {conductor}" for label, terminal, conductor in self.opened)

    def commands(self) -> Iterator[str]:
        """The whole script."""
        yield from self.building(opened=True)
        yield "CalcVoltageBases"
        yield from (f"SetkVBase bus={word(bus)} kVLN={kv!r}" for bus, kv in self.base_kv.items())
        yield from (f"SetBusXY bus={word(bus)} x={x!r} y={y!r}" for bus, (x, y) in self.places.items())
        yield "! The controls are off, so that taps and capacitors stay as set above. controlmode=static lets them act."
        yield from ("Set controlmode=off", SOLVER, "Solve")

    def solved(self) -> Any:
        """An engine with this circuit, solved with its controls held."""
        return new_engine(self.commands())


@cache
def _properties() -> dict[str, frozenset[str]]:
    """The full names that each kind may have. OpenDSS would take an abbreviation for one that is left out."""
    from dss import DSSException

    engine, names = new_engine(["New Circuit.blank"]), {}
    for kind in KINDS:
        with suppress(DSSException):  # a blank control has nothing to act on
            engine.Text.Command(f"New {kind}.blank")
        engine.Basic.SetActiveClass(kind)
        engine.ActiveClass.First()
        keys = (key.lower() for key in engine.Element.AllPropertyNames())
        names[kind] = frozenset(key for key in keys if not LEFT_OUT.fullmatch(key))
    return names
