"""Naming rows as a review file does, and finding a review's examples among the rows of DATA."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from debias_cli.auditing.review.shortcut import DIGEST, Shortcut
from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.spelling import folded
from debias_cli.data.manifest import Manifest
from debias_cli.data.rows import Rows

log = logging.getLogger(__name__)

FEWEST_LEFT = 3
"""A value that has lost examples must keep this many."""
MOST_NAMED = 20
GONE, CHANGED = "These aren't among the training or validation rows", "These have changed"


class Sorted(NamedTuple):
    """The rows that a user has sorted, in ascending order, and the number of each one's value."""

    rows: np.ndarray
    codes: np.ndarray


@dataclass(frozen=True)
class Catalogue:
    """The training and validation rows of some data. No test row is among them."""

    manifest: Manifest
    digests_of: Callable[[np.ndarray], np.ndarray]
    """Returns the digests of the given rows."""

    @classmethod
    def of(cls, rows: Rows) -> "Catalogue":
        return cls(rows.manifest, lambda wanted: rows.digests[wanted])

    def digest(self, row: int) -> str:
        return _hex(int(self.digests_of(np.array([row]))[0]))

    def name(self, row: int) -> str:
        """Return an image's path. A text's row number would soon change, so it has its digest."""
        is_text = self.manifest.modality.kind.may_lie_in_cells
        return DIGEST + self.digest(row) if is_text else self.manifest.paths[row]

    def row(self, name: str, digest: str | None = None) -> int | None:
        """Return the row with this name or, if the file has moved, the row with this content."""
        if name.startswith(DIGEST):
            return self._by_digest.get(name.removeprefix(DIGEST).lower())
        row = self._at(name)
        if digest is None or (row is not None and self.digest(row) == digest):
            return row
        return self._by_digest.get(digest)

    def located(self, shortcut: Shortcut, digests: Mapping[str, str]) -> Sorted:
        """Find an entry's examples. Those that are lost are named in a warning, and left out."""
        values, found = [*(shortcut.words or shortcut.examples)], dict[int, int]()
        lost: dict[str, list[str]] = {GONE: [], CHANGED: []}
        lacking = []
        for value, names in shortcut.examples.items():
            rows = [self.row(name, digests.get(name)) for name in names]
            for name, row in zip(names, rows, strict=True):
                if row is None:
                    lost[GONE if self._at(name) is None else CHANGED].append(name)
                elif found.setdefault(row, values.index(value)) != values.index(value):
                    raise DebiasError(
                        f'The shortcut "{shortcut.name}" has {name} as an example of both '
                        f"{values[found[row]]!r} and {value!r}. Remove it from one of them."
                    )
            if (left := len(rows) - rows.count(None)) < min(FEWEST_LEFT, len(names)):
                lacking.append(f"{left} of the {len(names):,} examples of {value!r}")
        causes = " ".join(
            f"{cause}: {listed(names, MOST_NAMED)}." for cause, names in lost.items() if names
        )
        if lacking and not shortcut.words:
            raise DebiasError(
                f'The shortcut "{shortcut.name}" has too few examples left, since only '
                f"{lacking[0]} were found. {causes} Give the data that the review was made on, or "
                "sort new examples."
            )
        if causes:
            log.warning(
                'Some examples of the shortcut "%s" are left out. %s', shortcut.name, causes
            )
        order = sorted(found)
        return Sorted(np.array(order, int), np.array([found[row] for row in order], int))

    def _at(self, path: str) -> int | None:
        exact, loose = self._by_path
        return exact.get(path, loose.get(folded(path)))

    @cached_property
    def _by_path(self) -> tuple[dict[str, int], dict[str, int]]:
        """Each path's first row: as it is spelt, and in any letter case or from the root."""
        paths, files = self.manifest.paths, self.manifest.files
        exact = {paths[row]: row for row in reversed(range(len(paths)))}
        loose = {folded(path).removeprefix("./"): row for path, row in exact.items()}
        root = folded(files.root.as_posix()) if files else ""
        return exact, {f"{root}/{path}": row for path, row in loose.items()} | loose

    @cached_property
    def _by_digest(self) -> dict[str, int]:
        digests = self.digests_of(np.arange(len(self.manifest))).tolist()
        return {_hex(digests[row]): row for row in reversed(range(len(digests)))}


def _hex(digest: int) -> str:
    return f"{digest % 2**64:016x}"
