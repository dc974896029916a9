"""`gridse import`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from gridse.cli import options as o
from gridse.cli.printing import say
from gridse.files import atomic, check_outputs


def import_(
    exports: Annotated[list[Path], Argument(metavar="EXPORT...", help="Meter and SCADA exports.")],
    *,
    meter_map: Annotated[Path, Option(metavar="FILE", help="Each meter's bus, phase and nominal volts.")],
    out: Annotated[Path, Option(metavar="READINGS", help="The readings table to write, .csv or .parquet.")],
    timezone: o.Timezone = None,
    interval: Annotated[
        str | None, Option(help="The interval to average over, such as 1h; else the meters' own.")
    ] = None,
    columns: Annotated[
        Path | None, Option(metavar="FILE", help="What other headings mean: heading, meaning, unit.")
    ] = None,
    stamps: Annotated[
        Literal["ending", "beginning"] | None, Option(help="Which end of its interval a timestamp is.")
    ] = None,
    energy: Annotated[
        Literal["interval", "cumulative"] | None, Option(help="Whether energy is a running total.")
    ] = None,
    source_bus: o.SourceBus = None,
    date_order: o.DateOrder = None,
    decimal: o.Decimal = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Turn meter exports into a readings table."""
    from gridse.tables.exports import import_exports
    from gridse.tables.schema import TIMEZONE
    from gridse.tables.writers import check_ending, write_table

    check_ending(out)
    check_outputs([out], overwrite=overwrite, inputs=[*exports, meter_map, *filter(None, [columns])])
    imported = import_exports(
        exports,
        meter_map,
        timezone=timezone,
        interval=interval,
        columns=columns,
        stamps=stamps,
        energy=energy,
        source_buses=source_bus or (),
        date_order=date_order,
        decimal=decimal,
    )
    table = imported.readings
    if TIMEZONE in table.attrs:
        # The times are in UTC, and only a column brings the feeder's zone to `train` in every format.
        table = table.assign(**{TIMEZONE: table.attrs[TIMEZONE]})
    with atomic(out, overwrite=overwrite) as scratch:
        write_table(table, scratch)
    say([*imported.notes, f"Wrote {out}"])
