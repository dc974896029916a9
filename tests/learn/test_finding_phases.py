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
    va_rad, head_mw = np.angle(street.v_pu) * (1 if angles else np.nan), street.head_mva.real * (1 if head else np.nan)
    return find_phases(street.vm_pu, va_rad, street.s_mva, labels, street.sites, SOURCES, head_mw[:, None])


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
    head_mw = readings.values[:, [c.line is not None and c.quantity == "p_mw" for c in readings.channels]][:, None, :3]
    labels, buses = np.array([PHASES.index(node.phase) for node in nodes]), np.array([node.bus for node in nodes])
    read = vm_pu, np.radians(va_degree), np.nan_to_num(p_mw + 1j * q_mvar), labels
    for head in (head_mw, head_mw * np.nan):
        result = find_phases(*read, np.unique(buses, return_inverse=True)[1], np.flatnonzero(buses == "s"), head)
        assert dict(zip(nodes, result.phases, strict=True)) == dict(zip(nodes, labels, strict=True))


def two_feeders(seed: int = 0) -> tuple[Street, np.ndarray]:
    """On one stiff bus, with a capacitor that switches on the first; and whether each meter is on the second."""
    street = Street.of((-1, 0, 1, 2, -1, 4), std=1e-3, seed=seed)
    is_on = np.arange(len(street.vm_pu)) % 24 < 9
    street.vm_pu[:] += 0.002 * is_on[:, None] * np.where(street.poles < 4, street.poles + 1, 0)
    return street, street.poles >= 4


def test_labels_stand_on_two_feeders_with_a_switched_capacitor():
    street, _ = two_feeders()
    result = found(street, street.phases, head=False)
    np.testing.assert_array_equal(result.phases, street.phases)
    assert result.probabilities.min() > 0.999


def test_only_its_own_flow_meter_names_the_phases_of_a_second_feeder():
    guessed = []
    for seed in range(5):
        street, is_second = two_feeders(seed)
        by_phase = street.s_mva.real[..., None] * (street.phases[:, None] == np.arange(3))
        flows_mw = np.stack([by_phase[:, ~is_second].sum(axis=1), by_phase[:, is_second].sum(axis=1)], axis=1)
        flows_mw *= 1 + 0.01 * np.random.default_rng(0).standard_normal(flows_mw.shape)
        read = street.vm_pu, street.vm_pu * np.nan, street.s_mva, np.where(street.sites == 0, street.phases, -1)
        both, first = (find_phases(*read, street.sites, SOURCES, flows_mw[:, :count]) for count in (2, 1))
        assert (both.phases == street.phases).all() and both.probabilities.min() > 0.999
        assert (first.phases == street.phases)[~is_second].all()
        guessed.append(first.probabilities[is_second])
    assert np.median(guessed) < 0.6


def test_a_meter_without_voltages_is_placed_by_its_power_and_one_without_either_stays_in_doubt():
    street = Street.of()
    street.vm_pu[:, [10, 20, 30]] = np.nan
    street.s_mva[:, 30] = 0
    result = found(street, np.where(street.sites == 9, street.phases, -1), head=False)
    np.testing.assert_array_equal(np.delete(result.phases, 30), np.delete(street.phases, 30))
    assert result.probabilities[30] == pytest.approx(1 / 3, abs=0.02)


def test_probabilities_tell_the_wrong_phases_from_the_right():
    results = [(street, found(street, -1, head=False)) for street in (Street.of(std=0.015, seed=s) for s in range(8))]
    probabilities = np.concatenate([result.probabilities[3:] for _, result in results])
    turns = [(result.phases - street.phases)[3:] % 3 for street, result in results]
    is_right = np.concatenate([turn == np.bincount(turn).argmax() for turn in turns])
    assert 0.5 < is_right.mean() < 0.98 and probabilities.mean() == pytest.approx(is_right.mean(), abs=0.1)
    assert is_right[probabilities > 0.99].mean() > 0.97


def test_more_meters_than_a_regression_can_take_are_grouped():
    street = Street.of(customers=8, hours=300, std=2e-4)
    street.vm_pu[:, 5::7] = np.nan
    labels = (street.phases + (street.sites % 20 == 0)) % 3
    np.testing.assert_array_equal(found(street, labels, head=False).phases, street.phases)


@pytest.mark.parametrize("hours", [24, 48])
@pytest.mark.parametrize("lacking", ["voltages", "powers", "both", "variation"])
def test_histories_that_say_little_leave_the_labels(lacking, hours):
    street = Street.of(hours=hours)
    changes = {"voltages": {"vm_pu": street.vm_pu * np.nan}, "powers": {"s_mva": street.s_mva * 0}}
    changes["both"] = changes["voltages"] | changes["powers"]
    changes["variation"] = {name: getattr(street, name)[[0] * hours] for name in ("vm_pu", "s_mva", "head_mva")}
    np.testing.assert_array_equal(found(replace(street, **changes[lacking]), street.phases).phases, street.phases)
