"""Cells as numbers."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from gridse.tables.numbers import parse_numbers


def parse(cells, **options):
    numbers, faults = parse_numbers({"x": pd.Series(cells, dtype=object)}, **options)
    return numbers["x"], faults


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1.234", "+2", "1E-3", ".5"], {}, [1.234, 2, 0.001, 0.5]),
        (["1,234", "0,5", "1,5e3"], {}, [1.234, 0.5, 1500]),
        (["1,234", "1,234.5"], {}, [1234, 1234.5]),
        (["1.234", "1.234,5"], {}, [1234, 1234.5]),
        (["1\u202f234,5", "1'000"], {}, [1234.5, 1000]),
        (["1,234"], {"decimal": "."}, [1234]),
        (["1,234", "1.234"], {"decimal": ","}, [1.234, 1234]),
        (["1.234", "0.5"], {"separator": ";"}, [1.234, 0.5]),
        (["\u22121.5", "2.5-", " \uff13 "], {}, [-1.5, -2.5, 3]),
        ([1.234, "0,5", Decimal("2.5"), 7], {}, [1.234, 0.5, 2.5, 7]),
        (["", " ", None, "NaN", "n/a", "NULL", pd.NA, "0"], {}, [np.nan] * 7 + [0]),
        (["1,234"] * 1500 + ["0,5"], {}, [1.234] * 1500 + [0.5]),
    ],
)
def test_values(cells, options, expected):
    values, faults = parse(cells, **options)
    assert faults == []
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1,234", "5"], {}, "--decimal ,"),
        (["1,234", "0.5"], {}, "--decimal ,"),
        (["1.234", "0,5"], {}, "--decimal ,"),
        (["1.234", "5"], {"separator": ";"}, "--decimal ,"),
        (["0,5", "0.5", "0.25"], {}, "decimal mark is '.'"),
        (["0.5", "1"], {"decimal": ","}, "decimal mark is ','"),
        *(([cell, "1"], {}, "not a number") for cell in ["5 kW", "1.2.3", "-", "10²", "1_000", "0x10", True, [1]]),
    ],
)
def test_faults(cells, options, message):
    values, (fault,) = parse(cells, **options)
    assert np.isnan(values[0])
    assert message in fault
    assert fault.endswith(": row 0")
