"""Reading a review file, and refusing one that is misspelt or that contradicts itself."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from debias_cli.auditing.review.shortcut import DECISIONS, EDITS, UNDECIDED, Review, Shortcut
from debias_cli.base.documents import from_toml
from debias_cli.base.errors import DebiasError, did_you_mean, listed
from debias_cli.base.options.loading import as_listed
from debias_cli.base.spelling import loosely
from debias_cli.base.text_files import read_text

DEFINITIONS = ("words", "column", "property", "terms")
KEYS = ("name", "decision", *DEFINITIONS, "examples", "edit")
TOP_KEYS = ("shortcut", "to_sort", "digests")
MOST_BYTES = 10**7
MOST_SHORTCUTS, MOST_VALUES, MOST_EXAMPLES = 100, 30, 5000


def read_review(path: Path) -> Review:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise DebiasError(f"{path} is over {MOST_BYTES // 10**6} MB, so it is no review file.")
        table = from_toml(read_text(path).replace("\xa0", " "))  # pasted no-break spaces
    except OSError as error:
        raise DebiasError(f"Can't read {path}: {error.strerror}. Check --review.") from error
    except ValueError as error:
        raise DebiasError(
            f"{path} isn't TOML: {error}. A review file has the heading [[shortcut]], and under "
            'it lines such as: decision = "repair"'
        ) from error
    try:
        return parsed(table)
    except DebiasError as error:
        raise DebiasError(f"In {path}: {error}") from error


def parsed(table: Mapping[str, Any]) -> Review:
    """Return the review that a TOML document holds."""
    table = _with_keys(table, TOP_KEYS, "The file")
    entries = table.get("shortcut", [])
    entries = [entries] if isinstance(entries, dict) else entries
    if not (isinstance(entries, list) and all(isinstance(each, dict) for each in entries)):
        raise DebiasError("Each shortcut must stand under a heading of its own: [[shortcut]]")
    if len(entries) > MOST_SHORTCUTS:
        raise DebiasError(f"It has {len(entries):,} shortcuts, and the limit is {MOST_SHORTCUTS}.")
    shortcuts = [_shortcut(entry, number) for number, entry in enumerate(entries, 1)]
    for one, other in combinations(shortcuts, 2):
        _check_pair(one, other)
    digests = table.get("digests", {})
    if not isinstance(digests, dict):
        raise DebiasError("The digests must stand under the heading [digests].")
    for path, digest in digests.items():
        if not (isinstance(digest, str) and re.fullmatch("[0-9a-fA-F]{16}", digest)):
            raise DebiasError(
                f"The digest of {path} must be 16 hexadecimal digits, not {digest!r}. To skip the "
                "check of that example, delete its line."
            )
    to_sort = _texts(table.get("to_sort", []), "to_sort")
    return Review(shortcuts, to_sort, {_path(path): v.lower() for path, v in digests.items()})


def _shortcut(entry: Mapping[str, Any], number: int) -> Shortcut:
    given = next((value for key, value in entry.items() if _key(key) == "name"), None)
    called = f'The shortcut "{given}"' if given else f"Shortcut {number}"
    entry = _with_keys(entry, KEYS, called)

    def text(key: str) -> str:
        if not isinstance(value := entry.get(key, ""), str) or (key in entry and not value.strip()):
            raise DebiasError(f"{called} must have text in quotes as its {key}, not {value!r}.")
        return value.strip()

    def choice(key: str, valid: Sequence[str]) -> str:
        value = loosely(text(key)).replace("color", "colour").replace("artifact", "artefact")
        if value not in valid and (value or key == "decision"):
            has = f"has the {key} {entry[key]!r}" if value else f"has no {key}"
            raise DebiasError(
                f"{called} {has}. Give one of: {listed(valid)}.{did_you_mean(value, valid)}"
            )
        return value

    def several(key: str) -> tuple[str, ...]:
        value = entry.get(key, [])
        return (*_texts(as_listed(value) if isinstance(value, str) else value, f"{called}: {key}"),)

    found = Shortcut(
        name=text("name"),
        decision=choice("decision", DECISIONS),
        words=several("words"),
        column=text("column"),
        measure=text("property"),
        terms=several("terms"),
        examples=_examples(entry.get("examples", {}), called),
        edit=choice("edit", EDITS),
    )
    _check_definition(found, [key for key in DEFINITIONS if entry.get(key)], called)
    spelt = {loosely(word): word for word in found.words}
    return replace(
        found,
        name=found.name or found.column or found.measure or " or ".join(found.words or found.terms),
        examples={spelt.get(loosely(value), value): own for value, own in found.examples.items()},
    )


def _check_definition(found: Shortcut, keys: Sequence[str], called: str) -> None:
    if found.examples and keys and keys != ["words"]:
        keys = [*keys, "examples"]
    if len(keys) > 1:
        raise DebiasError(
            f"{called} is defined by both {keys[0]} and {keys[1]}. Keep one of them, or make two "
            "shortcuts."
        )
    if not (keys or found.name):
        raise DebiasError(f'{called} has no name. Add a line such as: name = "sticker"')
    words = {*map(loosely, found.words)}
    if found.words and len(words) < max(2, len(found.words)):
        raise DebiasError(
            f'{called} needs two or more different words, such as ["on land", "on water"].'
        )
    for value in (value for value in found.examples if words and loosely(value) not in words):
        raise DebiasError(
            f"{called} has examples of {value!r}, which is none of its words: "
            f"{listed(found.words)}.{did_you_mean(value, found.words)}"
        )
    if not keys and len(found.examples) < 2 and found.decision != UNDECIDED:
        raise DebiasError(
            f"{called} isn't defined. Give it examples of two values or more, or one of: "
            f"{listed(DEFINITIONS)}."
        )


def _examples(table: Any, called: str) -> dict[str, list[str]]:
    if not isinstance(table, dict):
        raise DebiasError(
            f'{called} must list its examples by value, as in: examples."with a sticker" = '
            '["images/12.png"]'
        )
    found: dict[str, list[str]] = {}
    owners: dict[str, str] = {}
    for value, names in table.items():
        if not value.strip() or loosely(value) in map(loosely, found):
            raise DebiasError(f"{called} needs a name of its own for each value, unlike {value!r}.")
        own = _texts([names] if isinstance(names, str) else names, f"{called}: examples.{value}")
        found[value.strip()] = own = [*dict.fromkeys(map(_path, own))]
        for name in (name for name in own if owners.setdefault(name, value) != value):
            raise DebiasError(
                f"{called} has {name} as an example of both {owners[name]!r} and {value!r}. Remove "
                "it from one of them."
            )
        if len(found) > MOST_VALUES or len(owners) > MOST_EXAMPLES:
            raise DebiasError(
                f"{called} is over the limit of {MOST_VALUES} values and {MOST_EXAMPLES:,} "
                "examples. Put so many in a column of the table instead."
            )
    return {value: names for value, names in found.items() if names}


def _check_pair(one: Shortcut, other: Shortcut) -> None:
    if loosely(one.name) == loosely(other.name):
        raise DebiasError(f'Two shortcuts are named "{one.name}". Rename one, or delete it.')
    decisions = {one.decision, other.decision} - {UNDECIDED}
    if len(decisions) > 1 and one.definition == other.definition:
        raise contradiction(one.name, other.name)


def contradiction(one: str, other: str) -> DebiasError:
    return DebiasError(
        f'The shortcuts "{one}" and "{other}" are the same attribute, but one is to be repaired '
        "and the other ignored. Delete one of them."
    )


def _with_keys(table: Mapping[str, Any], valid: Collection[str], called: str) -> dict[str, Any]:
    """Return the table with its keys in their usual spelling, or refuse one that is unknown."""
    found: dict[str, Any] = {}
    for key, value in table.items():
        if _key(key) not in valid:
            raise DebiasError(
                f"{called} has the unknown key {key!r}. The keys are: {listed(valid)}."
                f"{did_you_mean(_key(key), valid)}"
            )
        if _key(key) in found:
            raise DebiasError(f"{called} has the key {_key(key)!r} twice. Delete one of them.")
        found[_key(key)] = value
    return found


def _texts(values: Any, called: str) -> list[str]:
    if not (isinstance(values, list) and all(isinstance(v, str) and v.strip() for v in values)):
        raise DebiasError(f'{called} must be a list of texts in quotes, such as ["a", "b"].')
    return [value.strip() for value in values]


def _key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _path(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")
