"""MATPOWER cases (.m and .mat) as pandapower nets."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandapower as pp
import scipy.io
from pandapower.converter.pypower import from_ppc
from pandapower.pypower.idx_brch import BR_B, BR_R, BR_STATUS, BR_X, F_BUS, RATE_A, SHIFT, T_BUS, TAP
from pandapower.pypower.idx_bus import BASE_KV, BS, BUS_I, BUS_TYPE, GS, PD, QD, VA
from pandapower.pypower.idx_gen import GEN_BUS, GEN_STATUS, PG, QG, VG

from gridse.errors import InputError, listing
from gridse.network.matlab import NotUnderstoodError, Variables, assign, statements
from gridse.tables.faults import quoted

DEFAULT_BASE_KV = 10.0
"""Stands in for a base of 0. Per-unit results do not depend on it; currents in kA do."""

_FIELDS = ("baseMVA", "bus", "gen", "branch")
_WIDTHS = {"bus": 13, "gen": 10, "branch": 11}
_SOLVED_COLUMNS = {
    "bus": [BUS_I, BUS_TYPE, PD, QD, GS, BS, VA, BASE_KV],
    "gen": [GEN_BUS, PG, QG, VG, GEN_STATUS],
    "branch": [F_BUS, T_BUS, BR_R, BR_X, BR_B, TAP, SHIFT, BR_STATUS],
}
# DC lines, and what pandapower's export adds to the format. Without them the case would be another one.
_UNREAD_FIELDS = ("dcline", "branch_r_asym", "branch_x_asym", "branch_g_asym", "branch_b_asym")
_USED_FIELDS = (*_FIELDS, "branch_g", *_UNREAD_FIELDS)
_EXPORT = "In MATPOWER, run mpc = loadcase('NAME'); save('-v7', 'NAME.mat', 'mpc'), and use that file"
_HARMLESS = re.compile(r"(clc|format|disp|fprintf|warning|end|endfunction)\b[^=]*|(disp|fprintf|warning)\s*\(.*\)")


def _numbered(names: str, first: int = 1) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), start=first)}


# What MATPOWER's index functions return, in their order, which is not always that of the columns.
_INDEX_FUNCTIONS = {
    "idx_bus": _numbered("PQ PV REF NONE")
    | _numbered("BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN LAM_P LAM_Q MU_VMAX MU_VMIN"),
    "idx_brch": _numbered("F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS")
    | _numbered("PF QF PT QT MU_SF MU_ST", 14)
    | _numbered("ANGMIN ANGMAX", 12)
    | _numbered("MU_ANGMIN MU_ANGMAX", 20),
    "idx_gen": _numbered("GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN")
    | _numbered("MU_PMAX MU_PMIN MU_QMAX MU_QMIN", 22)
    | _numbered("PC1 PC2 QC1MIN QC1MAX QC2MIN QC2MAX RAMP_AGC RAMP_10 RAMP_30 RAMP_Q APF", 11),
}


def read_m(path: Path) -> pp.pandapowerNet:
    """The case in a .m file, after the statements that convert its units."""
    # Only comments and names hold more than ASCII, and neither is used.
    found = list(statements(path.read_text(encoding="utf-8-sig", errors="replace")))
    header = re.match(r"function\b\s*(?:\[?([\w\s,]*)\]?\s*=)?", found[0].text) if found else None
    outputs = re.findall(r"\w+", header[1] or "") if header else []
    prefix = "" if len(outputs) > 1 else f"{outputs[0] if outputs else 'mpc'}."  # format 1 returns separate matrices
    if not any(re.match(rf"{re.escape(prefix)}bus\s*=|.*\bloadcase\b", text) for _, text in found):
        raise InputError(f"{path} is not a MATPOWER case that can be read: it never sets {prefix}bus. {_EXPORT}")
    variables: Variables = {}
    for line, text in found[bool(header) :]:
        if re.match(r"(return|function)\b", text):
            break
        try:
            _follow(text, prefix, variables)
        except NotUnderstoodError as error:
            raise InputError(f"{path}, line {line}: {quoted(text)} cannot be followed: {error}. {_EXPORT}") from None
    return _to_net({name: variables[prefix + name] for name in _USED_FIELDS if prefix + name in variables}, path)


def read_mat(path: Path) -> pp.pandapowerNet:
    """The case in a .mat file: the struct `mpc`, the only struct that is a case, or separate matrices."""
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about other variables
        try:
            content = scipy.io.loadmat(file, simplify_cells=True)
        except NotImplementedError:
            raise InputError(f"{path} is in MATLAB's format 7.3, which cannot be read. {_EXPORT}") from None
        except Exception as error:  # a damaged part can raise anything
            raise InputError(f"{path} is damaged or not a MATLAB file ({error}). {_EXPORT}") from error
    cases = {name: item for name, item in content.items() if isinstance(item, dict) and "bus" in item}
    if len(cases) > 1 and "mpc" not in cases:
        raise InputError(f"{path} holds several cases ({listing(cases)}); save one alone, or name it mpc")
    case = cases.get("mpc") or next(iter(cases.values()), content)
    return _to_net({name: _real_matrix(case[name], name, path) for name in _USED_FIELDS if name in case}, path)


def _real_matrix(item: Any, name: str, path: Path) -> np.ndarray:
    matrix = np.atleast_2d(item)
    if matrix.dtype.kind not in "iufc" or matrix.ndim > 2 or matrix.imag.any():
        raise InputError(f"{path}: {name} is not a matrix of real numbers")
    return matrix.real.astype(float)


def _follow(text: str, prefix: str, variables: Variables) -> None:
    """Carry out a statement, or pass over one that cannot change the power flow."""
    if text == "define_constants":
        for constants in _INDEX_FUNCTIONS.values():
            variables.update({name: np.full((1, 1), float(number)) for name, number in constants.items()})
        return
    if _HARMLESS.fullmatch(text):
        return
    target, equals, expression = (part.strip() for part in text.partition("="))
    parts = re.fullmatch(r"\[([\w\s,~]*)\]|(\w+(?:\.\w+)?)(?:[.({].*)?", target, re.DOTALL)
    if not (parts and equals) or re.match(r"(if|elseif|for|while|switch|eval\w*)\b", target):
        raise NotUnderstoodError("it is not an assignment, and may change the case")
    names = [parts[2]] if parts[2] else re.findall(r"\w+|~", parts[1])
    if constants := _INDEX_FUNCTIONS.get(expression.removesuffix("()"), {}):
        variables.update({name: np.full((1, 1), float(n)) for name, n in zip(names, constants.values(), strict=False)})
        return
    try:
        if prefix[:-1] in names:
            raise NotUnderstoodError("it replaces the whole case")
        assign(target, expression, variables)
    except NotUnderstoodError:
        is_new_struct = target == prefix[:-1] and re.fullmatch(r"struct(\(\))?|\[\]", expression)
        if not is_new_struct and not {prefix[:-1], *(prefix + name for name in _USED_FIELDS)}.isdisjoint(names):
            raise
        # Names, costs and the like. Forgetting them refuses any later statement that carries them into the case.
        for name in [known for known in variables if known in names or known.partition(".")[0] in names]:
            del variables[name]


def _to_net(case: Variables, path: Path) -> pp.pandapowerNet:
    if missing := [name for name in _FIELDS if name not in case or not case[name].size]:
        raise InputError(f"{path} is not a whole MATPOWER case: it has no {listing(missing)}")
    if faults := _shape_faults(case) or _value_faults(case):
        raise InputError(*(f"{path}: {fault}" for fault in faults))
    base_mva = case["baseMVA"].item()
    bus, gen, branch = (case[name][:, :width].copy() for name, width in _WIDTHS.items())
    numbers = bus[:, BUS_I].copy()
    order = np.argsort(numbers)
    for matrix, column in ((bus, BUS_I), (gen, GEN_BUS), (branch, F_BUS), (branch, T_BUS)):
        matrix[:, column] = order[np.searchsorted(numbers[order], matrix[:, column])]
    bus[bus[:, BASE_KV] == 0, BASE_KV] = bus[:, BASE_KV].max() or DEFAULT_BASE_KV
    branch[branch[:, TAP] == 0, TAP] = 1
    branch[~np.isfinite(branch[:, RATE_A]), RATE_A] = 0
    _restate_branches(bus, branch, case.get("branch_g", np.zeros(0)).ravel(), base_mva)
    # The converter lets a bus's first generator set its voltage, even one that is switched off.
    gen = gen[np.argsort(gen[:, GEN_STATUS] <= 0, kind="stable")]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # pandas, about the converter's own bookkeeping
        net = from_ppc({"baseMVA": base_mva, "bus": bus, "gen": gen, "branch": branch})
    # The converter leaves every impedance in service.
    is_impedance = net.pop("_from_ppc_lookups")["branch"].element_type.eq("impedance").to_numpy()
    net.impedance["in_service"] = branch[is_impedance, BR_STATUS] != 0
    net.bus["name"] = [str(int(number)) for number in numbers]
    net.name = path.stem
    return net


def _restate_branches(bus: np.ndarray, branch: np.ndarray, conductance_pu: np.ndarray, base_mva: float) -> None:
    """Rewrite branches, with the same admittances, in the only form that pandapower's converter gets right.

    It takes a transformer's charging for magnetising current, and its tap to be at the high-voltage end.
    """
    ends = branch[:, [F_BUS, T_BUS]].astype(int)
    is_transformer = (branch[:, TAP] != 1) | (branch[:, SHIFT] != 0)
    for column, shunt_pu in ((BS, branch[:, BR_B] * is_transformer), (GS, conductance_pu)):
        if shunt_pu.any():
            half_mva = shunt_pu * (branch[:, BR_STATUS] != 0) * base_mva / 2
            np.add.at(bus[:, column], ends, np.column_stack([half_mva / branch[:, TAP] ** 2, half_mva]))
    branch[is_transformer, BR_B] = 0
    steps_up = is_transformer & (bus[ends[:, 0], BASE_KV] < bus[ends[:, 1], BASE_KV])
    turned = branch[steps_up]
    turned[:, [F_BUS, T_BUS]] = turned[:, [T_BUS, F_BUS]]
    turned[:, [BR_R, BR_X]] *= turned[:, [TAP]] ** 2
    turned[:, TAP], turned[:, SHIFT] = 1 / turned[:, TAP], -turned[:, SHIFT]
    branch[steps_up] = turned


def _shape_faults(case: Variables) -> list[str]:
    faults = [
        f"{name} has {case[name].shape[1]} columns, but needs at least {width}"
        for name, width in _WIDTHS.items()
        if case[name].shape[1] < width
    ]
    if case["baseMVA"].size != 1 or not 0 < case["baseMVA"].item() < np.inf:
        faults.append("baseMVA must be one positive number")
    if "branch_g" in case and case["branch_g"].size not in (0, len(case["branch"])):
        faults.append("branch_g must have one value for each branch")
    return faults + [
        f"{name} cannot be converted; give the network as pandapower's JSON"
        for name in _UNREAD_FIELDS
        if name in case and case[name].any()
    ]


def _value_faults(case: Variables) -> list[str]:
    bus, gen, branch = (case[name] for name in _WIDTHS)
    numbers = bus[:, BUS_I]
    checks = [
        *(
            (name, "a value is not a finite number", ~np.isfinite(case[name][:, columns]).all(axis=1))
            for name, columns in _SOLVED_COLUMNS.items()
        ),
        ("bus", "the bus number is not a whole number", numbers != numbers.round()),
        ("bus", "the bus number is used twice", np.isin(numbers, np.sort(numbers)[1:][np.diff(np.sort(numbers)) == 0])),
        ("bus", "the type is not 1, 2, 3 or 4", ~np.isin(bus[:, BUS_TYPE], (1, 2, 3, 4))),
        ("bus", "baseKV is negative", bus[:, BASE_KV] < 0),
        ("gen", "its bus is not in the bus matrix", ~np.isin(gen[:, GEN_BUS], numbers)),
        ("branch", "an end is not in the bus matrix", ~np.isin(branch[:, [F_BUS, T_BUS]], numbers).all(axis=1)),
    ]
    return [
        f"{problem}: {name} {'row' if where.sum() == 1 else 'rows'} {listing(np.flatnonzero(where) + 1)}"
        for name, problem, where in checks
        if where.any()
    ]
