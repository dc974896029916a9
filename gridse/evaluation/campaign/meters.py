"""What the meters of a draw read. As in most exports, no reading states its deviation."""

from dataclasses import replace

import numpy as np

from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.design import SOURCE, Design
from gridse.simulation.profiles.weather import wander
from gridse.tables.schema import POWERS, Channel
from gridse.tables.snapshots import Snapshots

POWER_NOISE_SHARE = 0.007
# A substation's voltmeter is no coarser than this.
SOURCE_NOISE_PU = 0.001
# Energy registers count whole watt-hours.
POWER_STEP_MW = 1e-6
# Student's t with five degrees of freedom strays by four deviations 56 times as often as a Gaussian does.
HEAVY_DEGREES = 5
# Half of the variance of slow noise lasts for about a day, as a meter's own temperature does.
SLOW_MEMORY = 0.96


def draw_readings(design: Design, truth: Snapshots, conditions: Conditions, rng: np.random.Generator) -> Snapshots:
    """With gains, noise, rounding and gaps."""
    exact = truth.select(
        [*_substation_channels(design, truth, conditions), *_customer_channels(design, conditions, rng)]
    )
    is_voltage = np.array([channel.quantity == "vm_pu" for channel in exact.channels])
    at_customer = np.array([channel.bus not in (None, SOURCE) for channel in exact.channels])

    # A meter's P and Q come from one current and one voltage, and so share a gain.
    sensors = _numbered([(channel[1:], channel.quantity in POWERS) for channel in exact.channels])
    gains = 1 + conditions.meter_class_percent / 100 * rng.uniform(-1, 1, len(sensors))[sensors]
    voltage_noise_pu = np.where(at_customer, conditions.noise_pu, min(conditions.noise_pu, SOURCE_NOISE_PU))
    stds = np.where(is_voltage, voltage_noise_pu, POWER_NOISE_SHARE * np.abs(exact.values))
    values = gains * exact.values + stds * _noise(conditions.noise, len(exact), len(sensors), rng)

    for step, columns in ((conditions.volt_step_pu, is_voltage & at_customer), (POWER_STEP_MW, ~is_voltage)):
        if step:
            values[:, columns] = np.round(values[:, columns] / step) * step
    meters = _numbered([channel.bus or channel.line for channel in exact.channels])
    values[_gaps(conditions.gap_share, len(exact), len(meters), rng)[:, meters]] = np.nan

    channels = exact.channels
    if not conditions.phase_labels:
        channels = tuple(c._replace(phase=None) if own else c for c, own in zip(channels, at_customer, strict=True))
    return replace(exact, channels=channels, values=values)


def _substation_channels(design: Design, truth: Snapshots, conditions: Conditions) -> list[Channel]:
    nodes = [design.node(SOURCE, conductor) for conductor in design.conductors[SOURCE]]
    channels = [node.channel("vm_pu") for node in nodes if conditions.source_voltmeter]
    if conditions.head_meter == "bus":
        channels += [node.channel(quantity) for node in nodes for quantity in POWERS]
    if conditions.head_meter == "lines":
        channels += [channel for channel in truth.channels if channel.line]
    return channels


def _customer_channels(design: Design, conditions: Conditions, rng: np.random.Generator) -> list[Channel]:
    count = len(design.customers)
    unmetered, energy_only = round(conditions.unmetered_share * count), round(conditions.energy_only_share * count)
    full = ("p_mw", "q_mvar", "vm_pu") if conditions.reads_q else ("p_mw", "vm_pu")
    channels = []
    for customer, rank in zip(design.customers, rng.permutation(count), strict=True):
        if rank >= unmetered:
            quantities = ("p_mw",) if rank < unmetered + energy_only else full
            channels += [design.node(customer.bus, customer.conductor).channel(name) for name in quantities]
    return channels


def _numbered(keys: list[object]) -> np.ndarray:
    """Equal keys get the same number, and each number is below the count of keys."""
    numbers = {key: number for number, key in enumerate(keys)}
    return np.array([numbers[key] for key in keys])


def _noise(kind: str, hours: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Of unit variance."""
    if kind == "heavy":
        return rng.standard_t(HEAVY_DEGREES, (hours, count)) * np.sqrt(1 - 2 / HEAVY_DEGREES)
    white = rng.standard_normal((hours, count))
    return (white + wander(rng, hours, count, SLOW_MEMORY)) / np.sqrt(2) if kind == "slow" else white


def _gaps(share: float, hours: int, meters: int, rng: np.random.Generator) -> np.ndarray:
    """Half of the lost readings are single hours, and half are whole days."""
    days = rng.random((hours // 24, meters)) < share / 2
    return days.repeat(24, axis=0) | (rng.random((hours, meters)) < share / 2)
