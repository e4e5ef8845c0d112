"""DIR/config.toml, which holds the options that carry over from one command to the next."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tomlkit

from debias_cli.base.documents import from_toml
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.declaration import flag
from debias_cli.base.options.settings import Settings
from debias_cli.base.text_files import read_text
from debias_cli.recipe.store.folder import RunFolder
from debias_cli.recipe.store.names import CANDIDATES, CONFIG
from debias_cli.training.methods.all_settings import CARRIED, checked, of_stage

HEADER = """\
# These options carry over to later commands on this folder. An option that you type replaces its
# line here, and you can edit or delete lines too. The commands run, embed and audit start from the
# defaults, and write this file afresh.
"""


class Config:
    """The options for the whole run, and under [candidates.NAME] those of each candidate."""

    def __init__(self, folder: RunFolder, afresh: bool = False) -> None:
        self.folder, path = folder, folder.file(CONFIG)
        self.text = folder.unsaved.get(CONFIG, b"").decode()
        if CONFIG in folder.written and path.exists():
            self.text = read_text(path)
        try:
            table = from_toml("" if afresh else self.text)
            candidates = table.pop(CANDIDATES, {})
            self.tables = {"": _options(table)} | {
                name: _options(each) for name, each in _table(candidates).items()
            }
        except (ValueError, DebiasError) as error:
            reason = str(error).rstrip(".")
            raise DebiasError(f"In {path}: {reason}. Correct that line, or delete it.") from error
        self._document = tomlkit.parse(HEADER if afresh or not self.text else self.text)

    def options(self, candidate: str = "") -> dict[str, Any]:
        """Return the options that hold for the whole run, or for one candidate."""
        return self.tables[""] | self.tables.get(candidate, {})

    @contextmanager
    def updated(self, stage: str, asked: Settings, candidate: str = "") -> Iterator[dict[str, Any]]:
        """Yield the options for a stage: the file's, overridden by those that were `asked` for.

        The latter are written to the file if the block succeeds, so a refused one isn't kept.
        """
        given = {n: value for n, value in asked.given.items() if n in (*of_stage(stage), "seed")}
        yield self.options(candidate) | given
        for name, value in given.items():
            if name in CARRIED or (name == "k" and not candidate):
                self._set(candidate, name, value)
        if (text := tomlkit.dumps(self._document)) != self.text:
            self.folder.save()  # which finishes any upgrade
            self.folder.write(CONFIG, text.encode())
            self.text = text

    def _set(self, candidate: str, name: str, value: Any) -> None:
        if self.options(candidate).get(name) == value:
            return
        table: Any = self._document
        if candidate:
            table = table.setdefault(CANDIDATES, tomlkit.table(is_super_table=True))
            table = table.setdefault(candidate, tomlkit.table())
        key = next((key for key in table if _name(key) == name), flag(name).lstrip("-"))
        if value is None:
            table.pop(key, None)
            self.tables.get(candidate, {}).pop(name, None)
        else:
            table[key] = self.tables.setdefault(candidate, {})[name] = value


def _name(key: str) -> str:
    return key.lower().replace("-", "_")


def _table(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise DebiasError(
            f"A candidate's options must be under a line such as [{CANDIDATES}.remix]"
        )
    return value


def _options(table: Any) -> dict[str, Any]:
    given = checked({_name(key): value for key, value in _table(table).items()}).given
    for name in given.keys() - {*CARRIED, "k"}:
        raise DebiasError(f"{flag(name)} doesn't carry over, so it must be given to each command")
    return given
