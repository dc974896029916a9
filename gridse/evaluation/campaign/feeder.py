"""Draw a random feeder: a trunk of poles, the customers at each, and the equipment that the conditions ask for."""

from dataclasses import replace

import numpy as np

from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.design import NEUTRAL, SOURCE, Customer, Design, Line, Transformer

LINE_KV = {"mv": 12.47, "lv": 0.4}
SERVICE_KV = 0.24
REGULATOR_BUS = "regulator"
# Overhead ACSR on medium voltage, and aluminium cable on low voltage.
X_OVER_R = {"mv": (0.7, 2.2), "lv": (0.15, 0.6)}
# The earth's return couples overhead phases about so strongly, and a neutral with many earths the phases of a cable.
MUTUAL_SHARE = 0.35
# Of each wire of a service: 10 to 50 m of 35 mm² aluminium.
SERVICE_WIRE_OHM = (0.009, 0.045)
SERVICE_X_OVER_R = 0.1
HOUSE_KW, PREMISES_KW = 1.3, 40.0
USUAL_Q_OVER_P = 0.33
# Typical nameplates of a distribution transformer and of a step regulator.
SERVICE_Z_PERCENT, CORE_LOSS_PERCENT = 1.2 + 2j, 0.2
REGULATOR_KVA, REGULATOR_Z_PERCENT = 2000.0, 0.01 + 0.1j
# Off-circuit taps have steps of 2.5%, and most transformers are left on the middle one.
SERVICE_TAPS = (0.975, 1.0, 1.0, 1.0, 1.025)


def draw_feeder(conditions: Conditions, rng: np.random.Generator) -> Design:
    """The trunk's impedances are right only relative to one another, until it is sized for its loads."""
    phases = tuple(range(1, conditions.phases + 1))
    source_kv = LINE_KV[conditions.level] / np.sqrt(conditions.phases)
    design = Design(conditions.phases, {SOURCE: source_kv}, {SOURCE: phases}, conditions.neutral)
    poles = _add_trunk(design, conditions, rng)
    ends = set(poles) - set(design.feeding.values())
    for pole in poles:
        if conditions.phases == 3:
            _add_houses(design, pole, conditions, rng)
        elif pole in ends or rng.random() < 0.75:
            _add_premises(design, pole, conditions, rng)
    if conditions.capacitor != "none":
        mean_kvar = USUAL_Q_OVER_P * sum(customer.mean_kw for customer in design.customers) / conditions.feeders
        design.capacitors_kvar[poles[rng.integers(len(poles) // 3, len(poles))]] = rng.uniform(0.4, 1) * mean_kvar
    return design


def _add_trunk(design: Design, conditions: Conditions, rng: np.random.Generator) -> list[str]:
    """Returns the poles. A regulator stands a third of the way along the first feeder."""
    poles = [f"p{number}" for number in range(conditions.poles)]
    feeders = [poles[first :: conditions.feeders] for first in range(conditions.feeders)]
    regulated = feeders[0][max(len(feeders[0]) // 3, 1)] if conditions.regulator else None
    for feeder in feeders:
        for index, pole in enumerate(feeder):
            if index == 0:
                near = SOURCE
            elif rng.random() < 0.7:
                near = feeder[index - 1]
            else:
                near = feeder[rng.integers(index)]
            if pole != regulated:
                design.add_line(_span(design, near, pole, conditions, rng))
                continue
            design.add_line(_span(design, near, REGULATOR_BUS, conditions, rng))
            for conductor in design.conductors[SOURCE]:
                unit = Transformer(REGULATOR_BUS, pole, conductor, REGULATOR_KVA, REGULATOR_Z_PERCENT)
                design.add_transformer(replace(unit, is_regulator=True), design.base_kv[SOURCE])
    return poles


def _span(design: Design, near: str, far: str, conditions: Conditions, rng: np.random.Generator) -> Line:
    own_ohm = rng.lognormal(0, 0.45) * (1 + 1j * rng.uniform(*X_OVER_R[conditions.level]))
    phases = design.conductors[SOURCE]
    if design.has_neutral:
        return Line(near, far, (*phases, NEUTRAL), own_ohm * np.eye(4), is_trunk=True)
    # No line is transposed, so each pair of phases has a coupling of its own.
    mutuals = np.triu(MUTUAL_SHARE * rng.uniform(0.85, 1.15, (len(phases), len(phases))), 1)
    return Line(near, far, phases, own_ohm * (np.eye(len(phases)) + mutuals + mutuals.T), is_trunk=True)


def _add_premises(design: Design, pole: str, conditions: Conditions, rng: np.random.Generator) -> None:
    """A balanced feeder's customer. Where service transformers have taps, half are metered behind one."""
    mean_kw = rng.lognormal(0, 0.5) * (PREMISES_KW if conditions.level == "mv" else HOUSE_KW)
    bus = pole
    if conditions.service_taps and rng.random() < 0.5:
        bus = _add_service_transformer(design, pole, 1, mean_kw, conditions, rng)
    design.customers.append(Customer(bus, 1, mean_kw))


def _add_houses(design: Design, pole: str, conditions: Conditions, rng: np.random.Generator) -> None:
    """On medium voltage they share a single-phase transformer. On low voltage each has a phase of its own."""
    means_kw = HOUSE_KW * rng.lognormal(0, 0.4, rng.integers(1, 6))
    conductors = rng.integers(1, 4, len(means_kw)).tolist()
    near = pole
    if conditions.level == "mv":
        conductors = conductors[:1] * len(means_kw)
        near = _add_service_transformer(design, pole, conductors[0], means_kw.sum(), conditions, rng)
    for number, (conductor, mean_kw) in enumerate(zip(conductors, means_kw, strict=True)):
        wire_ohm = rng.uniform(*SERVICE_WIRE_OHM) * (1 + 1j * SERVICE_X_OVER_R)
        service = Line(near, f"{pole}h{number}", (conductor, NEUTRAL), wire_ohm * np.eye(2))
        design.add_line(service if design.has_neutral else service.without_neutral())
        design.customers.append(Customer(service.far, conductor, mean_kw))


def _add_service_transformer(
    design: Design, pole: str, conductor: int, mean_kw: float, conditions: Conditions, rng: np.random.Generator
) -> str:
    """Returns its secondary bus."""
    rated_kva = max(15.0, mean_kw * rng.uniform(3, 6))
    tap = rng.choice(SERVICE_TAPS) if conditions.service_taps else 1.0
    unit = Transformer(pole, f"{pole}s", conductor, rated_kva, SERVICE_Z_PERCENT, CORE_LOSS_PERCENT, tap)
    design.add_transformer(unit, SERVICE_KV if design.phases == 3 else LINE_KV["lv"])
    return unit.far
