"""Lists of numbers and names: `1~8,12`, `>3`, `!5`, `3C*`."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

T = TypeVar("T")


def split(text: str, separators: str = ",;") -> list[str]:
    found = [term.strip() for term in re.split(f"[{separators}]", text) if term.strip()]
    if text.strip() and not found:
        raise ValueError("the list is empty")
    return found


def is_numeric(term: str) -> bool:
    return bool(re.fullmatch(r"\*|[<>]=?\s*\d+|\d+(\s*~\s*\d+)?", term))


def numbers(text: str, present: Sequence[int]) -> set[int]:
    """Those of `present`, which is sorted, that `text` selects. Raises ValueError if a term reaches outside them."""
    return _combine(split(text), present, lambda term: number_term(term, present))


def names(text: str, present: Sequence[str]) -> set[str]:
    """Those of `present` that `text` selects: by name, in any case and with `*`, or else by position."""

    def match(term: str) -> set[str]:
        term = term.strip("'\"")
        pattern = re.compile(".*".join(map(re.escape, re.split(r"\*+", term))), re.IGNORECASE | re.DOTALL)
        found = {name for name in present if name == term} or {name for name in present if pattern.fullmatch(name)}
        if found and term.isdecimal() and int(term) < len(present) and present[int(term)] != term:
            raise ValueError(f"{term} is both a name and a number; write {term}* or {term}~{term}")
        if found:
            return found
        if is_numeric(term):
            return {present[index] for index in number_term(term, range(len(present)))}
        raise ValueError(f"there is no {term!r}; the data have {', '.join(map(repr, present[:20]))}")

    return _combine([text] if text in present else split(text, ","), present, match)


def number_term(term: str, present: Sequence[int]) -> set[int]:
    if not is_numeric(term):
        raise ValueError(f"cannot read {term!r}; write numbers as in 1~8,12 or >3")
    if term == "*":
        return set(present)
    ends = [int(digits) for digits in re.findall(r"\d+", term)]
    low, high = ends[0], ends[-1]
    if term[0] == "<":
        low, high = present[0], high - ("=" not in term)
    elif term[0] == ">":
        low, high = low + ("=" not in term), present[-1]
    elif low > high:
        raise ValueError(f"the range {term} runs backwards")
    found = set(present[bisect_left(present, low) : bisect_right(present, high)])
    if not found or (term[0].isdigit() and (low < present[0] or high > present[-1])):
        raise ValueError(f"{term} is out of range; the data have {compact(present)}")
    return found


def compact(values: Iterable[int]) -> str:
    """Numbers as a selection: 1, 2, 3, 7 gives `1~3,7`."""
    groups = [[n for _, n in run] for _, run in groupby(enumerate(sorted(set(values))), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}~{run[-1]}" if len(run) > 1 else str(run[0]) for run in groups)


def _combine(terms: list[str], present: Collection[T], match: Callable[[str], set[T]]) -> set[T]:
    wanted = [match(term) for term in terms if term[0] != "!"] or [set(present)]
    unwanted = [match(term[1:].strip()) for term in terms if term[0] == "!"]
    return set().union(*wanted).difference(*unwanted)
