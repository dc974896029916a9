"""The words of an OpenDSS command."""

import re

from gridse.errors import InputError

QUOTES = ('""', "''", "()", "[]", "{}")
_WORD = r"""\"[^"]*"?|'[^']*'?|\([^)]*\)?|\[[^\]]*\]?|\{[^}]*\}?|(?:(?!//)[^\s,=!])+"""
PAIR = re.compile(rf"(?P<comment>(?:!|//).*)|(?:(?P<key>{_WORD})\s*=\s*)?(?P<value>{_WORD})?")


def pairs(command: str) -> list[tuple[str, str]]:
    """Each lower-case key, or "" for none, and its value without quotes."""
    return [(bare(found["key"] or "").lower(), bare(found["value"] or "")) for found in matches(command)]


def matches(command: str) -> list[re.Match[str]]:
    """Where each key and value is."""
    return [found for found in PAIR.finditer(command) if found["key"] or found["value"]]


def bare(word: str) -> str:
    """Without its quotes."""
    for pair in QUOTES:
        if word.startswith(pair[0]):
            return word[1:].removesuffix(pair[1]).strip()
    return word


def word(text: str, *, is_array: bool = False) -> str:
    """Text as one word, so that no part of it is read as a command."""
    if re.fullmatch(r"[\w.+%-]+", text):
        return text
    quotes = [pair for pair in ("[]",) * is_array + QUOTES if pair[1] not in text]
    if not quotes or re.search(r"[\x00-\x08\x0a-\x1f]", text):
        raise InputError(f"OpenDSS has no way to write the text {text!r}")
    return f"{quotes[0][0]}{text}{quotes[0][1]}"


def spelled_out(short: str, names: list[str]) -> str:
    """OpenDSS takes the first name that begins with an abbreviation."""
    return short if short in names or not short else next((name for name in names if name.startswith(short)), short)
