"""The network that the utility has on file, and gives to training."""

from dataclasses import replace

import numpy as np
import pandapower as pp

from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.design import SOURCE, TIE, Design, Line
from gridse.evaluation.campaign.feeder import USUAL_Q_OVER_P
from gridse.evaluation.campaign.hours import SET_POINT_PU
from gridse.evaluation.campaign.script import commands
from gridse.network.dss.circuit import Circuit
from gridse.network.feeder import Feeder
from gridse.simulation.dss.wrong import wrong_circuit
from gridse.simulation.simulate import AnyFeeder

LENGTH_ERROR_SHARE = 0.3
# The next size of conductor has this much more resistance, and about the same reactance.
SIZE_FACTOR, WRONG_SIZE_SHARE = 1.6, 0.15


def network_on_file(design: Design, conditions: Conditions, rng: np.random.Generator) -> AnyFeeder | None:
    """Even a right one has no neutral, no source impedance, and every service transformer on its middle tap.

    A wrong one also lacks the capacitor, and has wrong lengths. If balanced, it has some wrong sizes of conductor. On
    three phases it has some customers on a wrong phase.
    """
    if conditions.network == "none":
        return None
    is_right = conditions.network == "right"
    recorded = replace(
        design,
        has_neutral=False,
        lines=[line.without_neutral() for line in design.lines],
        transformers=[replace(unit, tap=1.0) for unit in design.transformers],
        capacitors_kvar=design.capacitors_kvar if is_right else {},
        tie=None if design.tie is None else _recorded_tie(design.tie, is_right, rng.spawn(1)[0]),
    )
    if design.phases == 3:
        circuit = Circuit.from_script("\n".join(commands(recorded)), "campaign")
        return circuit if is_right else wrong_circuit(circuit, int(rng.integers(2**32)), lengths=LENGTH_ERROR_SHARE)[0]
    feeder = Feeder.from_net(balanced_net(recorded), "campaign")
    if is_right:
        return feeder
    count = len(design.lines)
    lengths = 1 + LENGTH_ERROR_SHARE * rng.uniform(-1, 1, count)
    sizes = np.where(rng.random(count) < WRONG_SIZE_SHARE, SIZE_FACTOR ** rng.choice([-1, 1], count), 1)
    return feeder.changed(lengths * sizes, lengths)


def _recorded_tie(tie: Line, is_right: bool, rng: np.random.Generator) -> Line:
    length = 1 if is_right else 1 + LENGTH_ERROR_SHARE * rng.uniform(-1, 1)
    return replace(tie, z_ohm=length * tie.z_ohm).without_neutral()


def balanced_net(design: Design) -> pp.pandapowerNet:
    """At the mean loads."""
    net = pp.create_empty_network()
    indices = pp.create_buses(net, len(design.base_kv), list(design.base_kv.values()), name=list(design.base_kv))
    index = dict(zip(design.base_kv, indices, strict=True))
    pp.create_ext_grid(net, index[SOURCE], vm_pu=SET_POINT_PU)
    z_ohm = np.array([line.z_ohm[0, 0] for line in design.lines])
    pp.create_lines_from_parameters(
        net,
        [index[line.near] for line in design.lines],
        [index[line.far] for line in design.lines],
        length_km=1.0,
        r_ohm_per_km=z_ohm.real,
        x_ohm_per_km=z_ohm.imag,
        c_nf_per_km=0.0,
        max_i_ka=1.0,
        name=[line.far for line in design.lines],
    )
    if (tie := design.tie) is not None:
        r_ohm, x_ohm = tie.z_ohm[0, 0].real, tie.z_ohm[0, 0].imag
        ends = index[tie.near], index[tie.far]
        pp.create_line_from_parameters(net, *ends, 1.0, r_ohm, x_ohm, 0.0, 1.0, name=TIE, in_service=False)
    for unit in design.transformers:
        pp.create_transformer_from_parameters(
            net,
            index[unit.near],
            index[unit.far],
            sn_mva=unit.rated_kva / 1000,
            vn_hv_kv=design.base_kv[unit.near],
            vn_lv_kv=design.base_kv[unit.far] * unit.tap,
            vkr_percent=unit.z_percent.real,
            vk_percent=abs(unit.z_percent),
            pfe_kw=unit.rated_kva * unit.core_loss_percent / 100,
            i0_percent=unit.core_loss_percent,
        )
    for bus, kvar in design.capacitors_kvar.items():
        pp.create_shunt(net, index[bus], q_mvar=-kvar / 1000)
    mean_mw = np.array([customer.mean_kw for customer in design.customers]) / 1000
    pp.create_loads(net, [index[customer.bus] for customer in design.customers], mean_mw, USUAL_Q_OVER_P * mean_mw)
    return net
