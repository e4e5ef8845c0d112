"""The files that hold a data set's inputs, before anything is decoded."""

import copy
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np

from debias_cli.base.errors import DebiasError
from debias_cli.data.parquet import PACKED, unpack

NOT_FOUND = "not found"


class UnreadableError(DebiasError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        fix = "Give the files' folder with --images" if self.reason == NOT_FOUND else "Replace it"
        return f"Can't read {self.path}: {self.reason}. {fix}."


class Unpacked(dict[str, Path]):
    """Temporary copies of the inputs inside Parquet files. They are deleted with this object."""

    owners: tuple["Unpacked", ...] = ()
    """Any others whose copies it points to, and so must keep from being deleted."""

    def __init__(self, root: Path, paths: Sequence[str]) -> None:
        if packed := dict.fromkeys(filter(PACKED.fullmatch, paths)):
            folder = Path(tempfile.mkdtemp(prefix="debias-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self.update(unpack(root, packed, folder))


class InputFiles:
    def __init__(
        self,
        root: Path,
        paths: Sequence[str],
        pixel_range: tuple[float, float] | None = None,
        subjects: np.ndarray | None = None,
        unpacked: Unpacked | None = None,
        held: Mapping[str, tuple[str, ...]] | None = None,
        encoding: str | None = None,
    ) -> None:
        """`subjects` gives each file's subject, such as its patient, or "" if that is unknown.

        `held` has the inputs that lie in a table's cells, and so have a path but no file.
        `encoding` is that of text files, if the user gave it.
        """
        self.held = held or {}
        self.encoding = encoding
        self.root = root
        self.paths = paths
        self.pixel_range = pixel_range
        self.subjects = subjects
        self.unpacked = Unpacked(root, paths) if unpacked is None else unpacked

    def at(self, rows: np.ndarray) -> Self:
        chosen = copy.copy(self)
        chosen.paths = [self.paths[row] for row in rows.tolist()]
        chosen.subjects = None if self.subjects is None else self.subjects[rows]
        return chosen

    def followed_by(self, other: "InputFiles") -> "InputFiles":
        """Return these files and then the others, which may lie under another root."""
        taken, unpacked, held = {*self.paths}, Unpacked(self.root, ()), {**self.held}
        paths = [f"./{path}" if path in taken else path for path in other.paths]
        unpacked.update(self.unpacked)
        unpacked.owners = self.unpacked, other.unpacked
        for row, path in enumerate(paths):
            unpacked[path] = other.file(row)
            held.pop(path, None)
            held |= {path: cells} if (cells := other.held.get(other.paths[row])) else {}
        subjects = [
            np.full(len(each.paths), "", dtype=object) if each.subjects is None else each.subjects
            for each in (self, other)
        ]
        every = [*self.paths, *paths]
        return InputFiles(
            self.root, every, self.pixel_range, np.r_[*subjects], unpacked, held, self.encoding
        )

    def file(self, row: int) -> Path:
        return self.unpacked.get(self.paths[row]) or self.root / self.paths[row]

    def content(self, row: int) -> bytes:
        if cells := self.held.get(self.paths[row]):
            return "\0".join(cells).encode(errors="replace")
        return self.file(row).read_bytes()

    def size(self, row: int) -> int:
        is_held = self.paths[row] in self.held
        return len(self.content(row)) if is_held else self.file(row).stat().st_size

    @contextmanager
    def blaming(self, path: str) -> Iterator[None]:
        """Turn any error in the block into an `UnreadableError` that names the file."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # each decoder has its own errors for a broken file
            raise UnreadableError(str(self.root / path), self.reason(error)) from error

    def reason(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return NOT_FOUND
        return getattr(error, "strerror", None) or str(error).removesuffix(".")
