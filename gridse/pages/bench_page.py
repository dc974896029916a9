"""The report of a benchmark."""

from dataclasses import asdict

from gridse.evaluation.benchmark.floor import Machine
from gridse.evaluation.scores import Record
from gridse.pages.page import Page, Table, cell

PEER = "power-grid-model"
INTERFACES = ("arrays", "DataFrame", "Parquet", "CSV", "command")


def bench_page(records: list[Record], machine: Machine) -> Page:
    """A table for each feeder."""
    results = {"data": "synthetic", "machine": asdict(machine), "timings": records}
    page = Page("Speed beside error", [], results)
    for feeder in dict.fromkeys(record["feeder"] for record in records):
        timed = [record for record in records if record["feeder"] == feeder and "us" in record]
        jobs = [record["job"] for record in timed]
        timed.sort(key=lambda record: jobs.index(record["job"]))
        peer_us = {record["job"]: record["us"] for record in timed if record["tool"] == PEER and record["error_pu"]}
        gains = {(r["job"], r["tool"]): peer_us[r["job"]] / r["us"] for r in timed if r["job"] in peer_us}
        rows = [
            [
                r["job"],
                r["tool"],
                f"{r['us']:,.0f}" if r["us"] >= 100 else f"{r['us']:.3g}",
                cell(r.get("floor_us"), "{:.3g}"),
                cell(gains.get((r["job"], r["tool"])), "{:.3g}x"),
                cell(r.get("error_pu"), "{:.1e}"),
                cell(r.get("failed_snapshots") or None, "{:,}"),
            ]
            for r in timed
        ]
        page.headline.append(Table(feeder, ["job", "tool", "µs each", "floor", "speed", "error [pu]", "failed"], rows))
        page.headline += _interfaces(feeder, records)
        training = next(r for r in records if r["feeder"] == feeder and r["job"] == "training")
        key = "estimate", "gridse refined"
        us = next(r["us"] for r in timed if (r["job"], r["tool"]) == key)
        beside = f", {gains[key]:.3g} times as many as {PEER}" if key in gains else ""
        parts = (
            f" ({training['twin_seconds']:.1f} s for the twin's fit, {training['dipdnn_seconds']:.1f} s for the DipDNN)"
            if "twin_seconds" in training
            else " from a network off by up to 30%" * training["has_network"]
        )
        page.verdict.append(
            f"{feeder}: {1e6 / us:,.0f} full estimates a second{beside}. Training took {training['seconds']:.0f} s"
            f"{parts}, with a peak of {cell(training['peak_memory_mb'], '{:,.0f}')} MB."
        )
    page.sections["Timings"] = [
        f"Medians after a warm-up, for one snapshot, on {machine.device} with {machine.threads} threads; speed is "
        f"against {PEER}. The floor is the time to read the job's arrays and write its results once, at the "
        f"measured {machine.bytes_per_s / 1e9:,.0f} GB/s. {PEER} has the true network and the same readings, except "
        "the feeder head's current, since it has no sensor for a current's magnitude alone.",
        *page.headline,
    ]
    return page


def _interfaces(feeder: str, records: list[Record]) -> list[Table]:
    cells: dict[tuple[str, int], dict[str, float]] = {}
    for record in records:
        if record["feeder"] == feeder and "interface" in record:
            cells.setdefault((record["feature"], record["snapshots"]), {})[record["interface"]] = (
                1e3 * record["seconds"]
            )
    rows = [
        [feature, f"{snapshots:,}", *(cell(times.get(name), "{:,.1f}") for name in INTERFACES)]
        for (feature, snapshots), times in sorted(cells.items())
    ]
    return [Table(f"{feeder}: milliseconds by interface", ["feature", "snapshots", *INTERFACES], rows)] * bool(rows)
