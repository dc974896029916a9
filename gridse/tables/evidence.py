"""Choices that hold for a whole table, made while it is read in chunks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Choice = TypeVar("Choice")


class Evidence:
    """Adds up what the chunks show. A new one answers for the first chunk alone, which may be the whole table.

    An answer can rest only on the chunks so far. If a later one overturns it, the table is to be read again with
    `revised()`. Choices depend on each other in no circle, so that ends.
    """

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self.counts: defaultdict[str, Counter[Any]] = defaultdict(Counter)
        self._given = given or {}
        self._latest: dict[str, Any] = {}
        self._answers: defaultdict[str, set[Any]] = defaultdict(set)

    def choose(self, question: str, decide: Callable[[Counter[Any]], Choice]) -> Choice:
        """The answer for the whole table, from `counts[question]`, which the caller has brought up to date."""
        self._latest[question] = decide(self.counts[question])
        answer: Choice = self._given.get(question, self._latest[question])
        self._answers[question].add(answer)
        return answer

    def anywhere(self, question: str, here: object) -> bool:
        """Whether something holds in any chunk, given whether it holds in this one."""
        self.counts[question]["chunks"] += bool(here)
        return self.choose(question, lambda counts: counts["chunks"] > 0)

    def revised(self) -> "Evidence | None":
        """After the last chunk: the evidence to read the table again with, or None if every answer held."""
        held = all(answers == {self._latest[question]} for question, answers in self._answers.items())
        return None if held else Evidence(self._latest)
