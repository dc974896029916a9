"""The report of a benchmark."""

from dataclasses import asdict

from gridse.evaluation.floor import Machine
from gridse.evaluation.scores import Record
from gridse.report.page import Page, Table, cell

PEER = "power-grid-model"


def bench_page(records: list[Record], machine: Machine, device: str, peak_memory_mb: float | None) -> Page:
    """A table for each feeder."""
    results = {
        "data": "synthetic",
        "machine": asdict(machine) | {"device": device},
        "peak_memory_mb": peak_memory_mb,
        "timings": records,
    }
    page = Page("Speed beside error", [], results)
    for feeder in dict.fromkeys(record["feeder"] for record in records):
        timed = [record for record in records if record["feeder"] == feeder and "us" in record]
        jobs = [record["job"] for record in timed]
        timed.sort(key=lambda record: jobs.index(record["job"]))
        peer_us = {record["job"]: record["us"] for record in timed if record["tool"] == PEER}
        gains = {(r["job"], r["tool"]): peer_us[r["job"]] / r["us"] for r in timed if r["job"] in peer_us}
        rows = [
            [
                r["job"],
                r["tool"],
                f"{r['us']:,.1f}",
                cell(r.get("floor_us"), "{:.1f}"),
                cell(gains.get((r["job"], r["tool"])), "{:.2g}x"),
                cell(r.get("error_pu"), "{:.1e}"),
            ]
            for r in timed
        ]
        page.headline.append(Table(feeder, ["job", "tool", "µs each", "floor", "speed", "error [pu]"], rows))
        training_s = next(r["seconds"] for r in records if r["feeder"] == feeder and r["job"] == "training")
        page.verdict.append(
            f"{feeder}: the full estimate runs at {gains['estimate', 'gridse refined']:.2g} times the speed of {PEER}, "
            f"after {training_s:.0f} s of training."
        )
    page.sections["Timings"] = [
        f"Medians after a warm-up, for one snapshot, on {machine.threads} threads ({device}); speed is against {PEER}. "
        f"The floor is what the job's matrix products and arrays cost at this CPU's {machine.float32_flops / 1e9:.0f} "
        f"GFLOPS and {machine.bytes_per_s / 1e9:.0f} GB/s. The process peaked at {cell(peak_memory_mb, '{:,.0f}')} MB.",
        *page.headline,
    ]
    return page
