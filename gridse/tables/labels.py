"""Cells as labels: text, whatever type they were stored in."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pandas as pd

from gridse.tables.evidence import Evidence

# The label of a row in which a spreadsheet adds up the others.
TOTAL = r"(?i)\W*(?:grand |sub-?)?(?:totals?|sum)\W*"


def distinct_cells(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the distinct cells, or -1 if empty. Work on these is done once, not once a row."""
    if cells.dtype != object:
        try:
            return pd.factorize(cells)
        except (TypeError, NotImplementedError):
            cells = cells.astype(object)
    # Rows mostly share a few objects, whose addresses are told apart several times faster than their text.
    objects = np.ascontiguousarray(cells.to_numpy())
    by_address, addresses = pd.factorize(np.frombuffer(objects, np.intp))
    some = np.empty(len(addresses), int)
    some[by_address] = np.arange(len(objects))
    try:
        codes, distinct = pd.factorize(objects[some])
    except TypeError:  # lists and the like, which the caller will refuse as text
        codes, distinct = pd.factorize(pd.Series(objects[some]).map(str, na_action="ignore").to_numpy())
    return codes[by_address], pd.Index(distinct, dtype=object, tupleize_cols=False)


def label_texts(cells: pd.Series, evidence: Evidence | None = None) -> tuple[np.ndarray, list[str]]:
    """As `distinct_cells`, without outer spaces. The numbers 7 and 7.0 become `7`; the texts `007` and `NA` stay."""
    codes, distinct = distinct_cells(cells)
    texts = [_text_label(cell) if isinstance(cell, str) else _label(cell) for cell in distinct.tolist()]
    # pandas writes a column of whole numbers that has gaps as 7.0, 8.0, ...
    all_whole = all(re.fullmatch(r"((0|[1-9][0-9]*)\.0)?", text) for text in texts)
    if any(texts) and not (evidence or Evidence()).anywhere(f"{cells.name} has text", not all_whole):
        texts = [text.removesuffix(".0") for text in texts]
    return codes, texts


def parse_labels(cells: pd.Series, evidence: Evidence | None = None) -> pd.Series:
    """`label_texts` as categories."""
    return _categorical(*label_texts(cells, evidence), cells)


def relabel(labels: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """Change each label. Several may become one, and one that becomes empty is missing."""
    return _categorical(labels.cat.codes.to_numpy(), [change(label) for label in labels.cat.categories], labels)


def _label(cell: object) -> str:
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return _text_label(cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell))


@lru_cache(2**16)  # more than a model has nodes
def _text_label(text: str) -> str:
    # A spreadsheet keeps a label from becoming a number or a formula as '007 or as ="007".
    text = re.sub(r"""^'(?=[\d=+\-@])|^="(.*)"$""", r"\1", text)
    # Labels that look alike are alike: no-break spaces and decomposed accents come with copied text.
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", text)).strip()


def _categorical(codes: np.ndarray, texts: list[str], like: pd.Series) -> pd.Series:
    # By length first, so that bus 2 comes before bus 10.
    categories = pd.Index(sorted(set(texts) - {""}, key=lambda text: (len(text), text)), dtype=object)
    labels = pd.Categorical.from_codes(np.append(categories.get_indexer(texts), -1), categories)
    return pd.Series(labels[codes], index=like.index, name=like.name, copy=False)
