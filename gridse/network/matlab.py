"""The assignments of a MATPOWER case file: matrices of numbers, and the arithmetic that converts their units.

Nothing is run. Expressions are parsed to a tree, in which only numbers, known variables, indexing, arithmetic and a few
functions have a meaning.
"""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridse.tables.faults import quoted

Variables = dict[str, np.ndarray]
"""Two-dimensional arrays by name; a struct's field is named as `mpc.bus`."""

_MAX_EXPRESSION_CHARACTERS = 500
_PIECE = re.compile(
    r"""(?P<comment>[%#].*)
    |(?P<continuation>\.\.\..*\n?)
    |(?P<string>(?<![\w)\]}.'])'(?:[^'\n]|'')*'|"[^"\n]*")
    |(?P<open>[\[({])|(?P<close>[\])}])|(?P<end>[;,\n])
    |(?P<other>[^%#.'"\[\](){};,\n]+|.)""",
    re.VERBOSE,
)
_CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan}
_FUNCTIONS = {
    "abs": np.abs,
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "cos": np.cos,
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tan": np.tan,
}
# Python's @ and // stand in for MATLAB's .* and ./, which bind as they do.
_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.MatMult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.divide,
    ast.Pow: np.power,
}


class NotUnderstoodError(Exception):
    """Text that is faulty, or beyond this small part of the language."""


class Statement(NamedTuple):
    """A statement without its comments, and the line on which it starts."""

    line: int
    text: str


def statements(source: str) -> Iterator[Statement]:
    """Split at the semicolons, commas and line ends that are outside brackets."""
    pieces: list[str] = []
    depth, line, first_line = 0, 1, 1
    for match in _PIECE.finditer(_without_block_comments(source)):
        kind, text = match.lastgroup, match[0]
        depth += (kind == "open") - (kind == "close")
        if kind == "end" and depth <= 0:
            if pieces:
                yield Statement(first_line, "".join(pieces).strip())
            pieces, depth = [], 0
        elif kind != "comment" and (pieces or (text.strip() and kind != "continuation")):
            first_line = first_line if pieces else line
            pieces.append(" " if kind == "continuation" else text)
        line += text.endswith("\n")
    if pieces:
        yield Statement(first_line, "".join(pieces).strip())


def assign(target: str, expression: str, variables: Variables) -> None:
    """Carry out `name = expression` or `name(rows, columns) = expression`."""
    with np.errstate(all="ignore"):  # the caller checks that what it uses is finite
        value = _matrix(expression[1:], variables) if expression.startswith("[") else _value(expression, variables)
        match _parse(target):
            case ast.Call(name, [rows, columns], []):
                whole = _evaluate(name, variables).copy()
                where = _positions(whole, rows, columns, variables)
                if value.size != 1 and value.shape != whole[where].shape:
                    raise NotUnderstoodError("its two sides differ in size")
                whole[where] = value
                variables[ast.unparse(name)] = whole
            case ast.Name() | ast.Attribute() as name:
                variables[ast.unparse(name)] = value
            case _:
                raise NotUnderstoodError("only whole matrices and (rows, columns) of them can be assigned")


def _without_block_comments(source: str) -> str:
    lines, depth = [], 0
    for line in source.split("\n"):
        depth += line.strip() == "%{"
        lines.append("" if depth else line)
        depth -= depth > 0 and line.strip() == "%}"
    return "\n".join(lines)


def _matrix(body: str, variables: Variables) -> np.ndarray:
    """The matrix whose text, after the opening bracket, is `body`."""
    if not body.endswith("]"):
        raise NotUnderstoodError("the matrix is cut short, or does not end with its closing bracket")
    rows = [cells for row in re.split(r"[;\n]", body[:-1]) if (cells := row.replace(",", " ").split())]
    for number, cells in enumerate(rows, start=1):
        if len(cells) != len(rows[0]):
            raise NotUnderstoodError(
                f"row {number} of the matrix has {len(cells)} values, and row 1 has {len(rows[0])}"
            )
    return np.array([[_number(cell, variables) for cell in cells] for cells in rows], dtype=float, ndmin=2)


def _number(text: str, variables: Variables) -> float:
    try:
        return float(text)
    except ValueError:
        value = _value(text, variables)
    if value.size != 1:
        raise NotUnderstoodError(f"{quoted(text)} is not a single number")
    return value.item()


def _value(text: str, variables: Variables) -> np.ndarray:
    return _evaluate(_parse(text), variables)


def _parse(text: str) -> ast.expr:
    python = re.sub(r"\[([\w\s,]*)\]", lambda match: f"[{','.join(match[1].replace(',', ' ').split())}]", text)
    python = re.sub(r"(?<=[(,])\s*:\s*(?=[,)])", "...", python)
    python = python.replace(".*", "@").replace("./", "//").replace("^", "**")
    # Chained powers group from the left in MATLAB, and from the right in Python.
    foreign = re.search(r"[^\w\s.,:()\[\]*/^+-]|\*\*|//|\.\^|\^[\w\s.+-]*\^", text)
    if not foreign and len(text) <= _MAX_EXPRESSION_CHARACTERS:
        try:
            return ast.parse(python.strip(), mode="eval").body
        except SyntaxError:
            pass
    raise NotUnderstoodError(f"{quoted(text)} is not a number or plain arithmetic")


def _evaluate(node: ast.expr, variables: Variables) -> np.ndarray:
    match node:
        case ast.Constant(int() | float() as number):
            return np.full((1, 1), float(str(number)))
        case ast.Name() | ast.Attribute() if ast.unparse(node) in variables:
            return variables[ast.unparse(node)]
        case ast.Name(name) if name in _CONSTANTS:
            return np.full((1, 1), _CONSTANTS[name])
        case ast.List(items) if items and all(_evaluate(item, variables).size == 1 for item in items):
            return np.hstack([_evaluate(item, variables) for item in items])
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _evaluate(operand, variables) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _combine(_evaluate(left, variables), operator, _evaluate(right, variables))
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS and name not in variables:
            return _FUNCTIONS[name](_evaluate(argument, variables))
        case ast.Call(matrix, [rows, columns], []):
            whole = _evaluate(matrix, variables)
            return whole[_positions(whole, rows, columns, variables)]
    raise NotUnderstoodError(f"the value of {quoted(ast.unparse(node))} is not known")


def _combine(left: np.ndarray, operator: ast.operator, right: np.ndarray) -> np.ndarray:
    if isinstance(operator, ast.Pow):
        by_element = left.size == right.size == 1
    elif isinstance(operator, ast.Div):
        by_element = right.size == 1
    else:
        by_element = 1 in (left.size, right.size) or (left.shape == right.shape and not isinstance(operator, ast.Mult))
    if not by_element:
        raise NotUnderstoodError("it holds matrix algebra")
    return _OPERATORS[type(operator)](left, right)


def _positions(whole: np.ndarray, rows: ast.expr, columns: ast.expr, variables: Variables) -> tuple[np.ndarray, ...]:
    axes = []
    for node, count in zip((rows, columns), whole.shape, strict=True):
        every = np.arange(1, count + 1)
        is_colon = isinstance(node, ast.Constant) and node.value is ...
        numbers = every if is_colon else _evaluate(node, variables).ravel()
        if len(numbers) > count or not np.isin(numbers, every).all():
            raise NotUnderstoodError("an index is outside the matrix")
        axes.append(numbers.astype(int) - 1)
    return np.ix_(*axes)
