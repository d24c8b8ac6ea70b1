"""Errors that the user can mend. Anything else is a bug, and keeps its traceback."""

import difflib
from collections.abc import Iterable, Sequence

BAD_INPUT_STATUS = 2


class InputError(ValueError):
    """Input that cannot be used. The message names the place and the mend."""


class InvalidScenario(InputError):
    """Settings that are each well formed but cannot exist together."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about `word`, which is not among the `choices`."""
    by_folded_case = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_folded_case, n=1)
    if close:
        return f"did you mean {by_folded_case[close[0]]!r}?"
    return f"choose from {', '.join(by_folded_case.values())}"


def listed(items: Sequence[object], separator: str = ", ") -> str:
    """All of them, or the first few and the last."""
    shown = items if len(items) <= 4 else [*items[:2], "…", items[-1]]
    return separator.join(map(str, shown))
