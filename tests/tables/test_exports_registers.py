"""Headers as registers."""

import pytest

from gridse.tables.exports.registers import Register, parse_register


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("kWhDelivered", Register("p_mw", 1e-3, True, "delivered")),
        ("Export (Wh)", Register("p_mw", 1e-6, True, "received")),
        ("K Wh", Register("p_mw", 1e-3, True)),
        ("Kilowatt Hours", Register("p_mw", 1e-3, True)),
        ("watt-hours", Register("p_mw", 1e-6, True)),
        ("k VA Rh", Register("q_mvar", 1e-3, True)),
        ("kilovolts", Register("volts", 1e3)),
        ("kWh-", Register("p_mw", 1e-3, True, "received")),
        ("kVAR-hr rec", Register("q_mvar", 1e-3, True, "received")),
        ("net_kwh", Register("p_mw", 1e-3, True, "net")),
        ("cum_kvarh", Register("q_mvar", 1e-3, True, cumulative=True)),
        ("SUB_12_KV.FEEDER_A_MW", Register("p_mw", 1.0)),
        ("Phase B kvar", Register("q_mvar", 1e-3, phase="b")),
        ("AvgVoltage", Register("volts", 1.0, unit_stated=False)),
        ("Voltage A (kV)", Register("volts", 1e3, phase="a")),
        ("Vcn", Register("volts", 1.0, phase="c")),
        ("vm_pu", Register("vm_pu", 1.0)),
        ("Current (A)", Register("i_ka", 1e-3)),
        ("amps_a", Register("i_ka", 1e-3, phase="a")),
        *[(other, None) for other in ("kVA", "kVAh", "Max Voltage", "peak kW", "power factor", "nominal_volts", "id")],
    ],
)
def test_headers(header, expected):
    assert parse_register(header) == expected
