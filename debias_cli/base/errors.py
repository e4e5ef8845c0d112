"""Errors that the user can fix, and the phrases that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class DebiasError(Exception):
    """Bad usage or input. The message names the cause and the fix."""


class HaltedError(DebiasError):
    """The work was stopped by something other than its input: the disk, memory or a process."""


def listed(items: Iterable[object], most: int = 12) -> str:
    """Join the first `most` items with commas, and add a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def did_you_mean(wrong: str, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest valid name, or "" if none is near."""
    nearest = get_close_matches(wrong, list(valid), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def first_line(error: Exception) -> str:
    """Return the first line of a library's error, or its type's name if it has no message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
