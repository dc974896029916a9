"""The rated figures that a circuit's history is drawn around."""

import numpy as np

from gridse.errors import InputError
from gridse.network.dss.circuit import Circuit
from gridse.network.dss.engine import value_of
from gridse.network.dss.ratings import rated_mva
from gridse.network.dss.wiring import SOURCES
from gridse.simulation.operation import Ratings

# How likely a customer on each phase is to have PV, relative to the others.
PV_ODDS = {"a": 4.0, "b": 2.0, "c": 1.0}


def circuit_ratings(circuit: Circuit) -> Ratings:
    """Of its loads, its generators and PV systems, and its sources."""
    engine, loads, generators = circuit.engine, circuit.parts("load"), circuit.parts("generator", "pvsystem")
    if not loads:
        raise InputError(f"{circuit.name} has no load that a source reaches, so there is nothing to simulate")
    return Ratings(
        np.array([rated_mva(engine, load) for load in loads], dtype=complex),
        np.array([rated_mva(engine, generator) for generator in generators], dtype=complex),
        np.array([generator.kind == "pvsystem" for generator in generators], dtype=bool),
        np.array([float(value_of(engine, source.label, "pu")) for source in circuit.parts(*SOURCES)]),
        [load.buses[0] for load in loads],
        np.array([np.mean([PV_ODDS[str(node.phase)] for node in circuit.wiring.nodes_at(load)]) for load in loads]),
        generator_buses=[generator.buses[0] for generator in generators],
    )
