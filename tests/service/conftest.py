import json
import time
from dataclasses import dataclass, replace
from itertools import count

import pytest
from support import QUICK

import gridse
from gridse.service.feeder import Feeder, Files
from gridse.service.intake import Piece, from_bytes
from gridse.service.metrics import Metrics
from gridse.service.rules import Rules

HISTORY = 700
SCENARIO = gridse.Scenario(HISTORY + 96, "smart", seed=5)


@dataclass
class Trained:
    """A model file of IEEE 123, and the four days after its history."""

    path: object

    def later(self, **changes):
        scenario = replace(SCENARIO, **changes)
        return gridse.simulate("ieee123", scenario, only=lambda times: times >= times[HISTORY]).read("smart")


class Driven:
    """A feeder without threads, on a clock that moves only when it is told to."""

    def __init__(self, files, out, **rules):
        self.files, self.out, self.rules, self.now_s = files, out, Rules(**rules), time.time()
        self.published = []
        self.start()

    def start(self):
        self.feeder = Feeder(self.files, self.out, self.rules, Metrics())
        self.feeder.listeners.append(lambda feeder, table: table == "states" and self.published.append(feeder.states))

    def restart(self):
        self.feeder.store.close()
        self.start()

    def send(self, readings):
        """Snapshots, a table or a body."""
        readings = readings.to_csv(index=False).encode() if hasattr(readings, "to_csv") else readings
        piece = from_bytes(readings, self.rules) if isinstance(readings, bytes) else Piece(readings)
        receipt = self.feeder.take(piece, self.now_s)
        self.wait(0)
        return receipt

    def wait(self, seconds=11):
        self.now_s += seconds
        while self.feeder.advance(self.now_s):
            pass

    def follow(self, readings):
        """The open alarms after each snapshot."""
        seen = []
        for row in range(len(readings)):
            self.send(readings.rows(slice(row, row + 1)))
            self.wait()
            seen.append(json.loads(self.feeder.as_json("alarms")))
        return seen

    @property
    def times(self):
        return [states.timestamp[0] for states in self.published]


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    history = gridse.simulate("ieee123", SCENARIO).read("smart").rows(slice(HISTORY))
    path = tmp_path_factory.mktemp("service") / "north.gridse"
    gridse.train(history, network="ieee123", settings=replace(QUICK, steps=10)).save(path)
    return Trained(path)


@pytest.fixture(scope="session")
def days(trained):
    return trained.later()


@pytest.fixture(scope="session")
def drive(trained, tmp_path_factory):
    made, numbers, root = [], count(), tmp_path_factory.mktemp("stores")

    def make(model=trained.path, customers=None, ratings=None, **rules):
        made.append(Driven(Files(model, customers, ratings), root / str(next(numbers)), **rules))
        return made[-1]

    yield make
    for one in made:
        one.feeder.store.close()
