"""The field conditions of one draw. All are ordinary, and none is a faulty meter."""

from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Conditions:
    """The defaults are the easiest case. docs/commands.md explains each field."""

    phases: int = 1
    level: Literal["mv", "lv"] = "mv"
    poles: int = 20
    feeders: int = 1
    history_days: int = 42
    first_day: int = 60
    drop_pu: float = 0.04
    network: Literal["none", "right", "wrong"] = "none"

    source: Literal["stiff", "impedance", "tap changer"] = "stiff"
    capacitor: Literal["none", "fixed", "daily", "seasonal"] = "none"
    regulator: bool = False
    service_taps: bool = False
    neutral: bool = False
    warm_lines: bool = False
    voltage_dependent: bool = False
    alike_loads: bool = False
    pv_share: float = 0.0

    source_voltmeter: bool = True
    head_meter: Literal["none", "bus", "lines"] = "bus"
    reads_q: bool = True
    phase_labels: bool = True
    unmetered_share: float = 0.0
    energy_only_share: float = 0.0
    gap_share: float = 0.0
    meter_class_percent: float = 0.0
    volt_step_pu: float = 0.0
    noise: Literal["gaussian", "heavy", "slow"] = "gaussian"
    noise_pu: float = 0.002

    transferred_share: float = 0.0
    transfer_ends_history: bool = False


def draw_conditions(phases: int, rng: np.random.Generator) -> Conditions:
    """The odds are a judgement: each condition must be common enough to meet every other within a hundred draws."""

    def happens(probability: float) -> bool:
        return bool(rng.random() < probability)

    def one_of(*choices: Choice) -> Choice:
        return choices[rng.integers(len(choices))]

    def share_or_none(probability: float, most: float) -> float:
        return round(rng.uniform(0.05, most), 2) if happens(probability) else 0.0

    is_mv = happens(0.6)
    network: Literal["none", "right", "wrong"] = one_of("none", "none", "right", "wrong")
    head_meter: Literal["none", "bus", "lines"] = one_of("none", "bus", "lines")
    # Without labels, a head meter or a circuit, nothing would say which of the three phases is a.
    needs_labels = phases == 1 or (network == "none" and head_meter == "none")
    conditions = Conditions(
        phases=phases,
        level="mv" if is_mv else "lv",
        poles=int(rng.integers(16, 56) if phases == 1 else rng.integers(12, 28)),
        feeders=one_of(1, 1, 2, 3),
        history_days=int(rng.integers(5, 15) if happens(0.1) else rng.integers(28, 85)),
        first_day=int(rng.integers(365)),
        drop_pu=round(rng.uniform(0.03, 0.09), 3),
        network=network,
        source=one_of("stiff", "impedance", "tap changer"),
        capacitor=one_of("none", "none", "fixed", "daily", "seasonal") if is_mv else "none",
        regulator=is_mv and happens(0.25),
        service_taps=is_mv and happens(0.3),
        neutral=phases == 3 and not is_mv and happens(0.6),
        warm_lines=happens(0.4),
        voltage_dependent=happens(0.5),
        alike_loads=happens(0.15),
        pv_share=one_of(0.0, 0.2, 0.6),
        source_voltmeter=happens(0.75),
        head_meter=head_meter,
        reads_q=happens(0.75),
        phase_labels=needs_labels or happens(0.4),
        unmetered_share=share_or_none(0.3, 0.3),
        energy_only_share=share_or_none(0.3, 0.4),
        gap_share=one_of(0.0, 0.02, 0.1),
        meter_class_percent=one_of(0.0, 0.2, 0.5),
        # A tenth of a volt at 120 V, and whole volts at 230 V.
        volt_step_pu=one_of(0.0, 0.0, 0.1 / 120, 1 / 230),
        noise=one_of("gaussian", "heavy", "slow"),
        noise_pu=one_of(0.0005, 0.001, 0.002),
    )
    if happens(0.2):
        share = round(rng.uniform(0.1, 0.6), 2)
        return replace(conditions, transferred_share=share, transfer_ends_history=happens(0.3))
    return conditions
