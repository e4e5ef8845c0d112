"""Saving a stage's work in progress, so that the same command can resume after any stop.

The default repair's saved state takes about four times the model's size, until its stage ends.
"""

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from debias_cli.base import files

PARTS = 10
LONGEST_SECONDS = 240
MOST_SPENT = 0.1
"""The share of the time that saving may take. A GPU trains faster than a disk writes."""


class Snapshot(NamedTuple):
    """The state needed to resume. It has no random state, since a batch follows from its step."""

    tensors: dict[str, Tensor]
    notes: dict[str, Any]


class Checkpointer:
    def __init__(self, path: Path, renamed: Mapping[str, str] | None = None) -> None:
        """Keep saves in the folder `path`. `renamed` maps a saved tensor's name to its new one."""
        self.path, self._renamed = path, renamed or {}
        self._done: int | None = None
        self._at, self._took = time.monotonic(), 0.0

    def is_due(self, done: int, total: int) -> bool:
        """Return whether to save now: after each tenth of the work, or sooner if that is slow."""
        waited = time.monotonic() - self._at
        self._done = done - 1 if self._done is None else self._done
        part = done - self._done >= max(1, math.floor(total / PARTS))
        if due := waited >= LONGEST_SECONDS or (part and MOST_SPENT * waited >= self._took):
            self._done = done
        return due

    def save(self, snapshot: Snapshot, name: str = "state") -> None:
        start = time.monotonic()
        notes = {"notes": json.dumps(snapshot.notes)} if snapshot.notes else None
        with files.staged(self._file(name)) as draft:
            try:
                safetensors.torch.save_file(snapshot.tensors, draft, notes)
            except SafetensorError as error:
                raise OSError(str(error)) from error
            draft.chmod(self.path.stat().st_mode & 0o666)  # safetensors makes it private
        self._at = time.monotonic()
        self._took = self._at - start

    def load(self, name: str = "state") -> Snapshot | None:
        """Return the saved snapshot, or None if there is none or it is damaged."""
        with suppress(OSError, SafetensorError), safe_open(self._file(name), "pt") as file:
            notes = json.loads((file.metadata() or {}).get("notes", "{}"))
            keys = {self._renamed.get(key, key): key for key in list(file.keys())}
            return Snapshot({new: file.get_tensor(key).clone() for new, key in keys.items()}, notes)
        return None

    def _file(self, name: str) -> Path:
        return self.path / f"{name}.safetensors"
