"""Writing a review as TOML, either afresh or into a file that keeps the user's comments."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from debias_cli.auditing.review.shortcut import Review, Shortcut
from debias_cli.base.spelling import loosely

HEADER = """\
# A review for debias. Each decision is "repair", "ignore" or "undecided".
# Keep this file with your code, and give it to audit, run and evaluate with --review.
# The examples that an audit lists for its own findings are model-labelled, and may be wrong.

"""


def as_toml(review: Review, earlier: str = "", renamed: Mapping[str, str] | None = None) -> str:
    """Return the text of a review file.

    Given the text of an `earlier` file, the result is that file with these entries added, each in
    place of any that has its name, or the name that it had before it was `renamed`.
    """
    document: Any = tomlkit.parse(earlier or HEADER)
    if review.to_sort:
        document["to_sort"] = _array(review.to_sort)
    if review.shortcuts:
        key = _spelt(document, "shortcut")
        if isinstance(document.get(key), dict):  # it was written under [shortcut]
            single = document.pop(key)
            document[key] = tomlkit.aot()
            document[key].append(single)
        entries = document.setdefault(key, tomlkit.aot())
        for shortcut in review.shortcuts:
            _put(entries, shortcut, (renamed or {}).get(shortcut.name, shortcut.name))
    if review.digests:
        document.setdefault(_spelt(document, "digests"), tomlkit.table()).update(review.digests)
    return tomlkit.dumps(document)


def as_table(shortcut: Shortcut) -> dict[str, Any]:
    """Return an entry as the plain values of its table."""
    table = {
        "name": shortcut.name,
        "decision": shortcut.decision,
        "words": [*shortcut.words],
        "column": shortcut.column,
        "property": shortcut.measure,
        "terms": [*shortcut.terms],
        "edit": shortcut.edit,
        "examples": {value: [*names] for value, names in shortcut.examples.items()},
    }
    return {key: value for key, value in table.items() if value}


def _put(entries: Any, shortcut: Shortcut, former: str) -> None:
    table = as_table(shortcut)
    if examples := table.get("examples"):
        table["examples"] = {value: _array(names) for value, names in examples.items()}
    for entry in entries:
        if loosely(entry.get(_spelt(entry, "name"), "")) in map(loosely, (shortcut.name, former)):
            for key in [key for key in entry if entry[key] != table.get(key)]:
                del entry[key]
            entry.update({key: value for key, value in table.items() if key not in entry})
            return
    entries.append(table)


def _spelt(table: Any, key: str) -> str:
    return next((str(each) for each in table if each.lower() == key), key)


def _array(names: Any) -> Any:
    array = tomlkit.array()
    array.extend(names)
    return array.multiline(True)
