"""The `gridse` command. Commands import what they need when they run, so that `--help` answers at once."""

import io
import logging
import os
import signal
import sys
import threading
import warnings

import typer

from gridse.cli import (
    answering,
    benchmarking,
    campaigning,
    estimating,
    experimenting,
    fleet,
    granting,
    importing,
    scoring,
    serving,
    simulating,
    training,
)
from gridse.errors import GridseError, InputError, UnfitError, UnfitWarning

app = typer.Typer(
    help="State estimation for distribution feeders, learned from meter readings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(scoring.run)
app.command()(simulating.simulate)
app.command("import")(importing.import_)
app.command()(training.train)
app.command()(estimating.estimate)
app.command()(answering.audit)
app.command()(answering.report)
app.command()(granting.hosting)
app.command()(granting.envelopes)
app.command()(serving.serve)
app.command()(answering.place)
app.command()(scoring.validate)
app.command()(scoring.stress)
app.command()(benchmarking.bench)
app.command()(campaigning.campaign)
app.command()(fleet.fleet)
app.command()(experimenting.experiment)


def main() -> None:
    """Exit with 0 when done, 2 when the input is at fault, 3 for a model that does not fit, and 1 for anything else."""
    # Lets torch take huge pages, without which large arrays cost more to allocate than to fill.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # On Windows a redirected output has a code page, which may lack the letters of a user's label.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    logging.getLogger("gridse").setLevel(logging.INFO)
    warnings.simplefilter("ignore", UnfitWarning)  # every summary says it
    # As an exception, a request to stop clears the scratch files on its way out.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        if os.name == "posix" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # nohup has it ignored
            signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM))
    try:
        app(prog_name="gridse")
    except (GridseError, OSError) as error:
        print(f"gridse: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 3 if isinstance(error, UnfitError) else 1)
