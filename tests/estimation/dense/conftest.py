import pytest
from circuits import BASES, LATERALS, TRUNK
from support import World

from gridse import Scenario
from gridse.network.dss.circuit import Circuit


@pytest.fixture(scope="session")
def small():
    return World.of(Circuit.from_script(TRUNK + LATERALS + BASES, "small"), Scenario(hours=3400))
