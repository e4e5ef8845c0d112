"""Names, without the differences in how programs and people spell them."""

import re
import unicodedata


def folded(text: str) -> str:
    """Without letter case, or the ways of writing one letter that macOS and Windows differ in."""
    return unicodedata.normalize("NFKC", text).casefold()


def loosely(value: str) -> str:
    """A value without what a program or a typist varies: letter case, and 1.0 or 1.0e+00 for 1."""
    value = folded(value).strip()
    if re.fullmatch(r"-?\d{1,15}([.,]\d+|([.,]\d+)?e[+-]\d\d?)", value):
        number = float(value.replace(",", "."))
        return str(int(number)) if number.is_integer() else value
    return value


def bare(name: str) -> str:
    """Without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", folded(name))


def naturally(name: str) -> list[str | int]:
    """The order in which timm sorts class folders: 2 before 10, in any letter case."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
