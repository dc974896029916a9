"""The audit's findings, as they are kept in a model's JSON."""

import math
from typing import Any

import pandas as pd

from gridse.model.faults import KINDS, Fault, Period, Remedy
from gridse.storage.schema import require
from gridse.tables.schema import Channel


def fault_record(fault: Fault) -> dict[str, Any]:
    """A remedy that leaves readings out has no factor."""
    period, remedy = fault.period, fault.remedy
    times = period.sound_before, period.start, period.last, period.sound_after
    return {
        "kind": fault.kind,
        "places": fault.places,
        "times": [time and time.isoformat() for time in times],
        "size": fault.size,
        "unit": fault.unit,
        "probability": fault.probability,
        "detail": fault.detail,
        "channels": remedy.channels,
        "factor": None if math.isnan(remedy.factor) else remedy.factor,
        "offset": remedy.offset,
        "sources": remedy.sources,
        "only": remedy.only,
    }


def read_fault(record: dict[str, Any]) -> Fault:
    """The other way."""
    before, start, last, after = (time and pd.Timestamp(time) for time in record["times"])
    places, channels, sources = (
        tuple(Channel(*one) for one in record[key]) for key in ("places", "channels", "sources")
    )
    only, factor = tuple(map(float, record["only"])), math.nan if record["factor"] is None else float(record["factor"])
    require(record["kind"] in KINDS and places and start and last, "a finding must have a kind, a place and a period")
    require({len(sources), len(only)} <= {0, len(channels)}, "a finding's remedy must have one entry for each channel")
    return Fault(
        record["kind"],
        places,
        Period(start, last, before, after),
        record["size"],
        record["unit"],
        record["probability"],
        record["detail"],
        Remedy(channels, factor, float(record["offset"]), sources, only),
    )
