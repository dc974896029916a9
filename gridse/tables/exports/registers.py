"""What a column's header, a channel's name or a tag says was measured."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal, NamedTuple

from gridse.tables.cells import column_name

Direction = Literal["delivered", "received", "net"]


class Register(NamedTuple):
    """One kind of value that a meter logs."""

    quantity: Literal["p_mw", "q_mvar", "volts", "vm_pu", "i_ka"]
    scale: float
    """To the quantity's unit; for energy, to MWh or Mvarh."""
    energy: bool = False
    direction: Direction | None = None
    phase: str | None = None
    cumulative: bool = False
    unit_stated: bool = True
    tariff: str | None = None
    """Its name, if it counts only a part of the energy, or is the voltage of one element."""


MOST_PARTS = 16
"""Of a column that gives each row's direction or tariff."""
_PREFIXES = {"": 1e-6, "k": 1e-3, "m": 1.0}
_UNITS = {
    **{prefix + "w": Register("p_mw", scale) for prefix, scale in _PREFIXES.items()},
    **{prefix + unit: Register("q_mvar", scale) for prefix, scale in _PREFIXES.items() for unit in ("var", "vars")},
    **{prefix + "wh": Register("p_mw", scale, energy=True) for prefix, scale in _PREFIXES.items()},
    **{prefix + "varh": Register("q_mvar", scale, energy=True) for prefix, scale in _PREFIXES.items()},
    **dict.fromkeys(("watt", "watts"), Register("p_mw", 1e-6)),
    **dict.fromkeys(("v", "volt", "volts", "vrms"), Register("volts", 1.0)),
    **dict.fromkeys(("amp", "amps", "ampere", "amperes", "irms"), Register("i_ka", 1e-3)),
    "kv": Register("volts", 1e3),
    "ka": Register("i_ka", 1.0),
}
# A prefix or an "hour" left as a word of its own would change the unit unseen.
_UNIT_SPELLINGS = (
    ("(?:(k)ilo|(m)ega)_?(w|v|a)(?:att|olt|mp)s?(?:_?(h)ours?)?", r"\1\2\3\4"),
    ("watts?_?hours?", "wh"),
    ("(?:(k)(?:ilo)?|(m)(?:ega)?)_?(wh?|varh?|vah?|v|a)", r"\1\2\3"),
    ("([km]?va)_(rh?)", r"\1\2"),
    ("([km]?(?:w|var))_?h(?:rs?|d|ours?)?", r"\1h"),
    ("to_(?:the_)?grid|feed_?in|fed_in|from_customer", "export"),
    ("from_(?:the_)?grid|to_customer", "import"),
    ("(off|on|mid|part|semi|super_?off)_peak", r"\1peak"),
    (r"(?:t|tariff|tarif|rate|tou|zone|tier|band)_?(\d+)", r"t\1"),
    (r"(?:tariff|rate|tou)_([a-d])", r"t\1"),
    # OBIS codes: 1.8.1 is the energy delivered at the first tariff.
    (r"1_8_([0-9])", r"import_t\1"),
    (r"2_8_([0-9])", r"export_t\1"),
)
_VOLTAGE_WORDS = {"voltage", "vm", "v", "volt", "volts"}
_CURRENT_WORDS = {"current", "i"}
_DIRECTION_WORDS: dict[Direction, str] = {
    "net": "net",
    "received": "received rec recv rcv rcvd export exported exp reverse rev out generated generation gen produced "
    "production returned surplus sold injected injection einspeisung teruglevering injectie lead leading capacitive",
    "delivered": "delivered del deliv dlv dlvd import imported imp forward fwd consumed consumption lag lagging "
    "inductive purchased bought bezug levering afname",
}
_DIRECTIONS = {word: direction for direction, words in _DIRECTION_WORDS.items() for word in words.split()}
_CUMULATIVE = {"cumulative", "cumul", "cum", "accumulated", "odometer", "index", "counter", "lifetime", "summation"}
# These come with a unit that is read, but are not the interval's mean.
_OTHER_MEASURES = re.compile(
    r"min|max|minimum|maximum|std|stdev|thd|angle|nominal|nom|base|rated|rating|limit|setpoint|cost|price"
    r"|multiplier|factor|quality|status|flag|neutral|unbalance|loss|losses|[km]vah?"
)
_TARIFF = re.compile(
    r"t[1-9]\d*|t[a-d]|(\w*(off|on|mid|part|semi))?peak|shoulder|day|night|high|low|normal|[hnl]t|controlled"
)
_PHASES = {name: phase for number, phase in enumerate("abc", 1) for name in (phase, f"{phase}n", f"l{number}")}
_PHASES |= {"ab": "a", "bc": "b", "ca": "c"}
_FILLERS = {"avg", "average", "mean", "rms", "total", "active", "reactive", "energy", "power", "interval", "usage"}
_VOCABULARY = {*_UNITS, *_DIRECTIONS, *_CUMULATIVE, *_FILLERS, "voltage", "current", "phase", "min", "max", "pu"}
_WORD = "|".join(sorted((word for word in _VOCABULARY if len(word) > 1), key=lambda word: (-len(word), word)))


def parse_register(text: str) -> Register | None:
    """The register that a name such as `kWh Delivered`, `AvgVoltage` or `FDR1.MVAR` stands for, if any."""
    words = _words(text)
    if any(_OTHER_MEASURES.fullmatch(word) for word in words):
        return None
    register, words = _unit(words)
    tariffs = list(filter(_TARIFF.fullmatch, words))
    if not {*_DIRECTIONS, "usage"}.isdisjoint(words):  # numbered registers of one direction
        tariffs += [f"t{n}" for word, n in pairwise(words) if n in "123456789" and n and _takes_a_number(word)]
    tariff = " ".join(tariffs) or None
    # The peak of a power or a voltage is no mean.
    if register is None or (not register.energy and "peak" in str(tariff)):
        return None
    register = register._replace(tariff=tariff if register.energy or register.quantity == "volts" else None)
    after_measure = [word for before, word in pairwise(words) if _names_a_measure(before)]
    register = register._replace(phase=next((_PHASES[word] for word in after_measure if word in _PHASES), None))
    if register.quantity not in ("p_mw", "q_mvar"):
        return register
    said = {_DIRECTIONS[word] for word in words if word in _DIRECTIONS}
    if mark := re.search(r"[a-z]([+-])(\W*$| *[(\[])", text.lower()):  # kWh+, A- (kWh)
        said.add("delivered" if mark[1] == "+" else "received")
    direction = next((direction for direction in _DIRECTION_WORDS if direction in said), None)
    return register._replace(direction=direction, cumulative=register.energy and not _CUMULATIVE.isdisjoint(words))


def names_a_part(text: str) -> bool:
    """Whether some words give a direction or a tariff."""
    register = parse_register(f"{text} kWh")
    return register is not None and bool(register.direction or register.tariff)


def telling_words(text: str) -> set[str]:
    """The words of a label that may say which way its energy flows, in whatever language."""
    plain = {*_UNITS, *_FILLERS, *_CUMULATIVE, *_PHASES, "general", "load", "register", "phase", "t0", ""}
    words = [word for word in _words(text) if word not in plain and not _TARIFF.fullmatch(word)]
    register = parse_register(f"{text} kWh")
    return {word for word in words if not (word.isdecimal() and register and register.tariff)}


def is_unit(text: str) -> bool:
    """Whether it is a unit that is read, and nothing else."""
    return " ".join(_words(text)) in _UNITS


def described(text: str) -> tuple[str, str]:
    """A label's meaning and unit as a columns file gives them, with `?` for a meaning in doubt."""
    unit = next((word for word in reversed(_words(text)) if word in _UNITS), "")
    register = parse_register(text) or (None if unit else parse_register(f"{text} kWh"))
    if register is None:
        return "ignore", ""
    names = {"volts": "voltage", "vm_pu": "voltage pu", "i_ka": "current", "delivered": "import", "received": "export"}
    name = register.direction or ("?" if telling_words(text) or not unit else "net")
    words = [names.get(register.quantity) or names.get(name, name), register.tariff]
    words += [register.phase and f"phase {register.phase}", "cumulative" * register.cumulative]
    return " ".join(filter(None, words)), unit.replace("w", "W").replace("m", "M", unit[:2] in ("mw", "mv"))


def stated_unit(titles: Iterable[str]) -> str:
    """The one unit of power or energy that the rows above a header name, if there is just one."""
    units = {word for title in titles for word in _words(title) if word in _UNITS and re.fullmatch("[km]w|.?wh", word)}
    return units.pop() if len(units) == 1 else ""


def parse_phase(text: str) -> str | None:
    """`a` for A, AN or L1, and so on; None for anything else."""
    name = column_name(text).removeprefix("phase").replace("_", "")
    return None if name in ("ab", "bc", "ca") else _PHASES.get(name)


def _words(text: str) -> list[str]:
    name = column_name(text)
    for spelled_out, short in _UNIT_SPELLINGS:
        name = re.sub(f"(?<![a-z]){spelled_out}(?![a-z])", short, name)
    words: list[str] = []
    for chunk in name.split("_"):
        if joined := re.fullmatch(r"([vi])([abc]n?|ab|bc|ca|l[123])", chunk):
            words += joined.groups()
        elif not _OTHER_MEASURES.fullmatch(chunk) and re.fullmatch(f"(?:{_WORD})+[abc]?", chunk):
            words += re.findall(f"{_WORD}|.", chunk)
        else:
            words.append(chunk)
    return words


def _names_a_measure(word: str) -> bool:
    # In FEEDER_A_MW the letter is part of a name.
    return word in _UNITS or word in ("voltage", "current", "i", "phase", "ph", "p", "q", *_FILLERS, *_DIRECTIONS)


def _takes_a_number(word: str) -> bool:
    return word in ("register", "reg", "channel", "counter") or _names_a_measure(word)


def _unit(words: list[str]) -> tuple[Register | None, list[str]]:
    """The unit, and the words that may still name a phase."""
    if "pu" in words:
        return None if _VOLTAGE_WORDS.isdisjoint(words) and words != ["pu"] else Register("vm_pu", 1.0), words
    # The last one, since a tag's name may hold a voltage level: SUB_12_KV_MW.
    if units := [word for word in words if word in _UNITS]:
        return _UNITS[units[-1]], words
    if "voltage" in words:
        return Register("volts", 1.0, unit_stated=False), words
    if words == ["a"] or not _CURRENT_WORDS.isdisjoint(words):
        in_amperes = words[-1] == "a" and words[-2:-1] not in (["phase"], ["ph"])
        return _UNITS["amps"], words[:-1] if in_amperes else words
    return None, words
