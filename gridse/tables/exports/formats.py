"""Files of every format as traces, each with its meter."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gridse.errors import InputError, listing
from gridse.progress import track
from gridse.tables.cells import file_faults
from gridse.tables.exports.cumulative import mark_cumulative
from gridse.tables.exports.findings import Findings, named
from gridse.tables.exports.green_button import read_green_button
from gridse.tables.exports.guesses import asking, guessed
from gridse.tables.exports.infeed import named_like_a_head
from gridse.tables.exports.meanings import Meaning
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.nem12 import Day, nem12_series, read_days
from gridse.tables.exports.options import Options
from gridse.tables.exports.parts import in_doubt, with_parts_joined
from gridse.tables.exports.stamps import timed
from gridse.tables.exports.table_export import Export, open_export, read_traces
from gridse.tables.exports.trace import UNNAMED, Series, Trace, standard_traces
from gridse.tables.faults import quoted


def read_files(
    paths: list[Path], meter_map: MeterMap, meanings: Sequence[Meaning], options: Options, findings: Findings
) -> list[list[Trace]]:
    """Each file's traces. Files that do not name their meter come last, when it shows which meters are left."""

    def traces_of(opened: Export | list[Series], meter: str = UNNAMED) -> list[Trace]:
        if isinstance(opened, Export):
            traces = read_traces(opened.with_meter(meter) if meter else opened, meter_map, options, findings)
        else:
            traces = standard_traces((one._replace(meter=meter or one.meter) for one in opened), meter_map, findings)
        traces = [timed(trace) for trace in mark_cumulative(traces, options.energy, findings)]
        if isinstance(opened, Export) and (labels := in_doubt(traces)):
            advice = asking(guessed(*opened.as_written, meter_map, meanings)[0])
            findings.fault(f"{opened.file}: of {listing(map(quoted, labels))}, which is import or export? {advice}")
            return []
        return with_parts_joined(traces, findings)

    name_counts = Counter(path.name for path in paths)
    by_file, unnamed, days, all_opened = [], [], list[Day](), True
    for path in track(paths, "Reading"):
        file = path.name if name_counts[path.name] == 1 else str(path)
        try:
            with file_faults(path):
                if path.suffix.lower() == ".xml":
                    opened: Export | list[Series] = read_green_button(path, file, meter_map)
                elif found := read_days(path, file):
                    days += found
                    continue
                else:
                    opened = open_export(path, file, meter_map, meanings, findings)
        except InputError as error:
            all_opened = False
            for fault in error.faults:
                findings.fault(fault)
            continue
        if UNNAMED not in (opened.meters if isinstance(opened, Export) else [one.meter for one in opened]):
            by_file.append(traces_of(opened))
        elif meter := meter_map.split_tag(path.stem)[0]:
            findings.note(f"{file}: no column names the meter; took {meter} from the file's name.")
            by_file.append(traces_of(opened, meter))
        else:
            unnamed.append((file, opened))
    by_file.append(traces_of(list(nem12_series(days, meter_map, options.timezone))))
    seen = {trace.meter for traces in by_file for trace in traces}
    for file, opened in unnamed if all_opened else ():
        if meter := _meter_left_over(file, seen, meter_map, findings):
            by_file.append(traces_of(opened, meter))
    return [traces for traces in by_file if traces]


def _meter_left_over(file: str, seen: set[str], meter_map: MeterMap, findings: Findings) -> str | None:
    left = [meter for name, meter in meter_map.meters.items() if name not in seen]
    fitting = [meter for meter in left if meter.line or named_like_a_head(meter)] or left
    if len(fitting) == 1:
        findings.note(f"{file}: no column names the meter; took {fitting[0].name}, which no other export has.")
        return fitting[0].name
    choice = f"it could be any of {named('meter', (m.name for m in fitting))}" if left else "the map has none left over"
    findings.fault(
        f"{file}: no column names the meter, and {choice}; "
        "list its meter in the map, and add a meter column or name the file after it"
    )
    return None
