"""OpenDSS itself."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gridse.errors import InputError, require

SOLVER = "Set tolerance=1e-9 maxiterations=200 maxcontroliter=200"


@contextmanager
def as_input_faults(name: str) -> Iterator[None]:
    """Turn OpenDSS's errors into ours."""
    require("opendssdirect", "opendss", f"The three-phase circuit {name}")
    from dss import DSSException

    try:
        yield
    except DSSException as error:
        raise InputError(f"OpenDSS cannot use {name}: {' '.join(str(error.args[-1]).split())}") from error


class _Engine:
    """OpenDSSDirect keeps each of its contexts for ever, so this one empties its own when it is dropped."""

    def __init__(self) -> None:
        import opendssdirect

        with chdir(Path.cwd()):  # a new context goes to the folder in which OpenDSS was imported
            self._context = opendssdirect.dss.NewContext()
        weakref.finalize(self, self._context.Basic.ClearAll)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def new_engine(commands: Iterable[str] = ()) -> Any:
    """An OpenDSS of its own, which neither changes the working directory nor starts other programs."""
    engine = _Engine()
    for allow in (engine.Basic.AllowChangeDir, engine.Basic.AllowEditor, engine.Basic.AllowDOScmd):
        allow(False)
    for command in commands:
        engine.Text.Command(command)
    return engine


def phasors(values: Any) -> np.ndarray:
    """OpenDSS's pairs of real and imaginary parts."""
    return np.asarray(values, dtype=float).view(complex)


def magnitudes_pu(engine: Any) -> dict[str, float]:
    """By OpenDSS's name of each node."""
    return dict(zip(engine.Circuit.AllNodeNames(), engine.Circuit.AllBusMagPu(), strict=True))


def volts(engine: Any) -> dict[str, complex]:
    """By OpenDSS's name of each node."""
    return dict(zip(engine.Circuit.AllNodeNames(), phasors(engine.Circuit.AllBusVolts()).tolist(), strict=True))


def activate(engine: Any, label: str) -> Any:
    """The element with this `kind.name`."""
    engine.Circuit.SetActiveElement(label)
    return engine.CktElement


def value_of(engine: Any, label: str, key: str) -> str:
    """An element's property, as text."""
    activate(engine, label)
    return str(engine.Properties.Value(key)).strip("[]() ,")


def primitive_siemens(engine: Any, label: str) -> np.ndarray:
    """An element's admittance matrix over its conductors, terminal by terminal."""
    values = phasors(activate(engine, label).YPrim())
    size = round(len(values) ** 0.5)
    return values.reshape(size, size).T


def open_conductors(element: Any) -> list[tuple[int, int]]:
    """The terminal and conductor of each, both from 1."""
    terminals = [terminal for terminal in range(1, element.NumTerminals() + 1) if element.IsOpen(terminal, 0)]
    return [(t, c) for t in terminals for c in range(1, element.NumConductors() + 1) if element.IsOpen(t, c)]


def terminals(engine: Any, label: str) -> list[tuple[str, list[int]]]:
    """Each terminal's bus and conductor numbers, read from the names, which a disabled element has too."""
    element, found = activate(engine, label), []
    usual = [number if number <= element.NumPhases() else 0 for number in range(1, element.NumConductors() + 1)]
    for bus, *numbers in (name.lower().split(".") for name in element.BusNames()):
        found.append((bus, [*map(int, numbers), *usual[len(numbers) :]][: len(usual)]))
    return found
