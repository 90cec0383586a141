"""Prints the order of a main loop in one line, such as `barrier, 8 x (w M G M M), barrier, 8 x (r r M)`."""

import itertools
import re

LETTERS = {
    "matrix": "M",
    "global load": "G",
    "global store": "S",
    "shared read": "r",
    "shared write": "w",
    "barrier": "|",
}
_LONGEST_PATTERN = 40


def summarize(sequence: str) -> str:
    """`sequence` has a letter for each instruction."""
    parts = []
    while sequence:
        pattern, times = _leading_repeat(sequence)
        if len(pattern) > 1:
            parts.append(f"{times} x ({_spelled(pattern)})")
        else:
            word = "barrier" if pattern == LETTERS["barrier"] else pattern
            parts.append(f"{times} {word}" if times > 1 else word)
        sequence = sequence[len(pattern) * times :]
    return ", ".join(parts)


def _leading_repeat(sequence: str) -> tuple[str, int]:
    """The shortest pattern whose repeats cover the most. A longer one than a letter starts with a memory access."""
    found = [(sequence[0], len(sequence) - len(sequence.lstrip(sequence[0])))]
    if sequence[0] not in (LETTERS["matrix"], LETTERS["barrier"]):
        repeats = (re.match(rf"([^|]{{{length}}})\1+", sequence) for length in range(2, _LONGEST_PATTERN + 1))
        found += [(repeat[1], len(repeat[0]) // len(repeat[1])) for repeat in repeats if repeat]
    # A pattern that itself begins with a long repeat reads better in its parts.
    plain = [each for each in found if not re.match(r"(?!(.)\1\1)(..+?)\2\2", each[0])]
    return max(plain, key=lambda each: len(each[0]) * each[1])


def _spelled(pattern: str) -> str:
    runs = ((letter, len(list(run))) for letter, run in itertools.groupby(pattern))
    return " ".join(f"{count}{letter}" if count > 3 else " ".join(letter * count) for letter, count in runs)
