"""Normalising names, so that they match however a program or a person spelt them."""

import re
import unicodedata


def folded(text: str) -> str:
    """Fold letter case and Unicode forms, since macOS and Windows differ in both."""
    return unicodedata.normalize("NFKC", text).casefold()


def loosely(value: str) -> str:
    """Normalise a value's letter case and whole numbers, so that 1.0 and 1.0e+00 both become 1."""
    value = folded(value).strip()
    if re.fullmatch(r"-?\d{1,15}([.,]\d+|([.,]\d+)?e[+-]\d\d?)", value):
        number = float(value.replace(",", "."))
        return str(int(number)) if number.is_integer() else value
    return value


def bare(name: str) -> str:
    """Return the name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", folded(name))


def naturally(name: str) -> list[str | int]:
    """Return a key that sorts as timm sorts class folders: 2 before 10, ignoring letter case."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
