import time

import pytest

from gridse.tables.background import in_background


def test_calls_keep_their_order_and_end_with_the_block():
    done = []

    def step(number):
        time.sleep(0.01 * (3 - number))
        done.append(number)

    with in_background(step) as start:
        for number in range(3):
            start(number)
            assert len(done) >= number
    assert done == [0, 1, 2]


@pytest.mark.parametrize("failing", [0, 2])
def test_an_error_reaches_the_caller_and_stops_the_calls(failing):
    done = []

    def step(number):
        if number == failing:
            raise OSError("No space left on device")
        done.append(number)

    def run():
        with in_background(step) as start:
            for number in range(3):
                start(number)

    with pytest.raises(OSError, match="No space"):
        run()
    assert done == list(range(failing))
