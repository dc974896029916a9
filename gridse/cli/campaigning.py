"""`gridse campaign`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from gridse.cli import options as o
from gridse.cli.printing import say
from gridse.errors import InputError, require
from gridse.files import atomic, check_outputs

# Days of work on one core. More is surely a slip of the hand.
MOST_DRAWS = 100_000
USUAL_OUT = Path("out", "campaign.csv")


def campaign(
    *,
    seeds: Annotated[str, Option(metavar="LIST", help="One draw for each, such as 0-99 or 3,17,40-44.")] = "0-19",
    phases: Annotated[int, Option(metavar="1|3", help="Balanced feeders, or three-phase ones.")] = 1,
    out: Annotated[Path, Option(metavar="TABLE", help="The table of draws to write, .csv or .parquet.")] = USUAL_OUT,
    steps: Annotated[int, Option(help="Training steps of the DipDNN.")] = 50,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Train on random synthetic feeders under random field conditions, and count the draws that fail."""
    from gridse.device import choose_device
    from gridse.learn.settings import Settings
    from gridse.progress import quietly
    from gridse.tables.writers import check_ending, write_table

    chosen, settings = parse_seeds(seeds), Settings(steps=steps)
    if phases not in (1, 3):
        raise InputError(f"--phases must be 1 or 3, not {phases}")
    require("opendssdirect", "opendss", "campaign")
    choose_device(device)
    check_ending(out)
    check_outputs([out], overwrite=overwrite)
    from gridse.evaluation.campaign.draw import Draw, conditions_of
    from gridse.evaluation.campaign.summary import campaign_table, draw_sentence, summary

    records = []
    for number, seed in enumerate(chosen, start=1):
        with quietly():  # one line for each draw is progress enough
            records.append(Draw.of(seed, conditions_of(seed, phases)).record(settings, device))
        print(f"[{number}/{len(chosen)}] {draw_sentence(records[-1])}", flush=True)
    table = campaign_table(records)
    with atomic(out, overwrite=overwrite) as scratch:
        write_table(table, scratch)
    say([*summary(table), f"Wrote {out}"])


def parse_seeds(text: str) -> list[int]:
    """Whole numbers and ranges with both ends included, between commas."""
    ranges = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise InputError(f"--seeds takes whole numbers and rising ranges, such as 0-99 or 3,17,40-44, not {text!r}")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    if sum(map(len, ranges)) > MOST_DRAWS:
        raise InputError(f"--seeds names more than the limit of {MOST_DRAWS:,} draws")
    return list(dict.fromkeys(seed for some in ranges for seed in some))
