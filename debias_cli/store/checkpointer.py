"""Saving a stage's work in progress, so that the same command can resume after any stop.

The default repair's saved state takes about four times the model's size, until its stage ends.
"""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open

from debias_cli.base import files
from debias_cli.base.errors import DebiasError, HaltedError
from debias_cli.data.input_files import UnreadableError
from debias_cli.store import migrations
from debias_cli.store.folder import Plan, RunFolder
from debias_cli.training.loop import Snapshot

PARTS = 10
LONGEST_SECONDS = 240
MOST_SPENT = 0.1
"""The share of the time that saving may take. A GPU trains faster than a disk writes."""


class Checkpointer:
    def __init__(self, path: Path) -> None:
        self.path = path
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
            keys = {migrations.RENAMED_TENSORS.get(key, key): key for key in list(file.keys())}
            return Snapshot({new: file.get_tensor(key).clone() for new, key in keys.items()}, notes)
        return None

    def _file(self, name: str) -> Path:
        return self.path / f"{name}.safetensors"


@contextmanager
def saving(folder: RunFolder, plan: Plan) -> Iterator[Checkpointer]:
    """Yield the stage's checkpointer. Delete its saves on success, or if it can't be resumed."""
    folder.clear_saves(plan, keep_own=True)
    try:
        yield Checkpointer(folder.saves(plan))
    except DebiasError as error:
        if not isinstance(error, HaltedError | UnreadableError):
            folder.clear_saves(plan)
        raise
    folder.clear_saves(plan)
