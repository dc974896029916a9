"""The options that say how to read a table, as one object."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from gridse.cli import options as o
from gridse.tables.schema import Deviations, Limits

if TYPE_CHECKING:
    from gridse.studies.study import Model, Study
    from gridse.tables.conventions import Conventions
    from gridse.tables.parsed import Parsed


@dataclass(frozen=True)
class Band:
    """The options that say what a violation is."""

    vm_min: Annotated[float | None, Option(help=f"The lower voltage limit, in pu.  [default: {Limits.low_pu}]")] = None
    vm_max: Annotated[float | None, Option(help=f"The upper voltage limit, in pu.  [default: {Limits.high_pu}]")] = None
    standard: Annotated[
        Literal["ansi-c84.1", "en50160"] | None,
        Option(help="Take this standard's limits as the defaults. `report` applies its time rules too."),
    ] = None

    @property
    def limits(self) -> Limits:
        """Checked."""
        return Limits.of(self.vm_min, self.vm_max, self.standard)


@dataclass(frozen=True)
class Reading:
    """Each field is an option of the commands that read a readings table."""

    date_order: o.DateOrder = None
    decimal: o.Decimal = None
    timezone: o.Timezone = None
    power_unit: o.PowerUnit = None
    sign: o.Sign = None
    power_std: o.PowerStd = Deviations.power_share
    vm_std: o.VmStd = Deviations.vm_pu
    source_vm_std: o.SourceVmStd = Deviations.source_vm_pu
    va_std: o.VaStd = 1.0

    @property
    def deviations(self) -> Deviations:
        """Of readings that state none."""
        return Deviations(
            self.power_std,
            vm_pu=self.vm_std,
            source_vm_pu=self.source_vm_std,
            va_degree=math.degrees(self.va_std / 1000),
        )

    @property
    def conventions(self) -> "Conventions":
        """The unit and sign of power."""
        from gridse.tables.conventions import Conventions

        return Conventions(self.power_unit, self.sign)

    @property
    def spelling(self) -> dict[str, Any]:
        """The options that settle how dates and numbers are written."""
        return {"date_order": self.date_order, "decimal": self.decimal, "timezone": self.timezone}

    def parse(self, path: Path) -> "tuple[Parsed, list[str]]":
        """A table's usable rows, and its faults."""
        from gridse.tables.readings import parse_readings

        return parse_readings(path, **self.spelling)

    @property
    def options(self) -> dict[str, Any]:
        """All of them, as the Python functions take them."""
        return {"deviations": self.deviations, "conventions": self.conventions, **self.spelling}

    def study(self, model: "Model", readings: Path, device: str) -> "Study":
        """A model and a table, opened with these options."""
        from gridse.studies.study import Study

        return Study.of(model, readings, device=device, **self.options)
