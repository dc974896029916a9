"""Phases found in histories of known feeders."""

from dataclasses import replace

import numpy as np
import pytest
from circuits import MIXED, MIXED_BASES
from unbalanced import Street

from gridse import Scenario, simulate
from gridse.learn.start.phases import Phases, find_phases
from gridse.network.dss.circuit import Circuit
from gridse.tables.schema import PHASES, POWERS, Channel

SOURCES = np.arange(3)


def found(street: Street, labels: np.ndarray | int, *, head: bool = True, angles: bool = False) -> Phases:
    labels = np.where(street.sites == 0, street.phases, labels)
    va_rad, head_mva = np.angle(street.v_pu) * (1 if angles else np.nan), street.head_mva * (1 if head else np.nan)
    return find_phases(street.vm_pu, va_rad, street.s_mva, labels, street.sites, SOURCES, head_mva)


@pytest.mark.parametrize("regulated", [(), (2, 3)])
def test_the_head_names_meters_without_labels(regulated):
    street = Street.of(regulated=regulated)
    result = found(street, -1)
    np.testing.assert_array_equal(result.phases, street.phases)
    assert result.is_named and not result.is_second_leg.any()


@pytest.mark.parametrize("seed", range(3))
def test_voltages_alone_give_the_rotation(seed):
    street = Street.of(seed=seed)
    result = found(street, -1, head=False)
    assert len(set((result.phases - street.phases)[3:] % 3)) == 1 and not result.is_named


def test_one_label_names_all():
    street = Street.of()
    result = found(street, np.where(street.sites == 9, street.phases, -1), head=False)
    assert (result.phases == street.phases).all() and result.is_named


@pytest.mark.parametrize("head", [False, True])
@pytest.mark.parametrize("regulated", [(), (2, 3)])
def test_wrong_labels_are_overruled_even_for_a_whole_transformer(regulated, head):
    street = Street.of(regulated=regulated)
    labels = (street.phases + (street.transformers == 13) + 2 * (street.sites == 15)) % 3
    np.testing.assert_array_equal(found(street, labels, head=head).phases, street.phases)


@pytest.mark.parametrize("head", [False, True])
@pytest.mark.parametrize("hours", [1, 30, 1000])
def test_three_customers_keep_their_labels(hours, head):
    street = Street.of((-1,), customers=1, hours=hours, std=2e-3)
    np.testing.assert_array_equal(found(street, street.phases, head=head).phases, street.phases)


@pytest.mark.parametrize("shift_degree", [0, -30, 30, 180])
def test_angles_show_the_phase_behind_a_shift(shift_degree):
    street = Street.of(hours=2)
    street = replace(street, v_pu=street.v_pu * np.exp(1j * np.radians(shift_degree) * (street.poles > 3)))
    np.testing.assert_array_equal(found(street, -1, head=False, angles=True).phases, street.phases)


def test_two_meters_of_a_site_on_one_phase_are_a_centre_tap():
    street = Street.of()
    # One site has both customers of a transformer on phase c, and another has a customer on a and one on b.
    sites, labels = street.sites.copy(), street.phases.copy()
    sites[[8, 11]], labels[[7, 8]] = sites[[7, 9]], [0, 1]
    result = found(replace(street, sites=sites), labels)
    np.testing.assert_array_equal(result.phases, street.phases)
    assert np.flatnonzero(result.is_second_leg).tolist() == [8]


def test_a_polyphase_meter_with_a_total_power_has_its_labels_sorted():
    street, meters = Street.of(), [15, 17, 19]
    sites, labels, s_mva = street.sites.copy(), street.phases.copy(), street.s_mva.copy()
    sites[meters], labels[meters], s_mva[:, meters] = sites[15], [1, 0, 2], s_mva[:, meters].mean(axis=1)[:, None]
    np.testing.assert_array_equal(found(replace(street, sites=sites, s_mva=s_mva), labels).phases, street.phases)


@pytest.mark.parametrize("meters", ["smart", "phasor"])
def test_labels_stand_behind_delta_windings(meters):
    readings = simulate(Circuit.from_script(MIXED + MIXED_BASES, "mixed"), Scenario(hours=1000)).read(meters)
    nodes = list(dict.fromkeys(channel.node for channel in readings.channels if channel.node))
    vm_pu, va_degree, p_mw, q_mvar = (
        readings.select([Channel(name, node.bus, phase=node.phase) for node in nodes]).values
        for name in ("vm_pu", "va_degree", *POWERS)
    )
    head_mva = readings.values[:, [c.line is not None and c.quantity in POWERS for c in readings.channels]]
    head_mva = head_mva[:, 0:6:2] + 1j * head_mva[:, 1:6:2]
    labels, buses = np.array([PHASES.index(node.phase) for node in nodes]), np.array([node.bus for node in nodes])
    read = vm_pu, np.radians(va_degree), np.nan_to_num(p_mw + 1j * q_mvar), labels
    for head in (head_mva, head_mva * np.nan):
        result = find_phases(*read, np.unique(buses, return_inverse=True)[1], np.flatnonzero(buses == "s"), head)
        assert dict(zip(nodes, result.phases, strict=True)) == dict(zip(nodes, labels, strict=True))
