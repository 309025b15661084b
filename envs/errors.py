"""seedbed's errors, and helpers that word them."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Something the user asked for cannot be done. The message names the cause."""


class TrainingError(RuntimeError):
    """A worker process failed. The message holds its traceback, or the signal that killed it."""


def unknown(kind: str, name: object, known: Iterable[str], meant: str | None = None) -> UsageError:
    """The error for a name that is not in `known`, with the nearest names as a suggestion."""
    by_lower_case = {choice.lower(): choice for choice in known}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if meant or close:
        hint = f" Did you mean {meant or by_lower_case[close[0]]!r}?"
    elif len(by_lower_case) <= 15:
        hint = f" Choose from: {', '.join(by_lower_case.values())}."
    else:
        hint = ""
    return UsageError(f"Unknown {kind} {name!r}.{hint}")


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(
        f"{what} needs the {extra!r} extra. In seedbed's folder, run: pip install '.[{extra}]'"
    )
