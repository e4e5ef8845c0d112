"""Writing files and folders so that they appear whole or not at all."""

import csv
import io
import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

import pandas as pd

from debias_cli.errors import DebiasError, HaltedError


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path at which to make a file or a folder. It replaces `target` if the block succeeds."""
    draft, old = (target.with_name(f".{target.name}.{suffix}") for suffix in ("partial", "old"))
    new_parent = False
    try:
        new_parent = not target.parent.exists()
        target.parent.mkdir(parents=True, exist_ok=True)
        remove(draft)
        yield draft
        if target.is_dir():  # a folder can't be renamed over another
            remove(old)
            target.rename(old)
        draft.replace(target)
        remove(old)
    except OSError as error:
        raise unwritable(target, error) from error
    finally:
        with suppress(OSError):
            remove(draft)
            if new_parent:
                target.parent.rmdir()  # which fails unless nothing came to be in it


def unwritable(target: Path, error: OSError) -> HaltedError:
    return HaltedError(
        f"Can't write {target}: {error.strerror or error}. Free some space, or choose a folder "
        "that can be written to."
    )


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif path.is_symlink() or path.exists():
        path.unlink()


def write(target: Path, content: bytes) -> None:
    with staged(target) as draft:
        draft.write_bytes(content)


def checksum(path: Path) -> int:
    """Against damage, such as the zeros that a power cut leaves in a file of the right size."""
    stat = path.stat()
    return _checksum(path.absolute(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@lru_cache(maxsize=4096)
def _checksum(path: Path, *_: int) -> int:
    with path.open("rb") as file:
        return reduce(
            lambda crc, part: zlib.crc32(part, crc), iter(lambda: file.read(2**20), b""), 0
        )


def as_json(document: Any) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()


def as_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = table.select_dtypes(exclude="number")
    escaped = {c: text[c].str.replace(r"^([=+\-@'\t\r])", r"'\1", regex=True) for c in text.columns}
    written = table.assign(**escaped)
    return written.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).encode()


def read_csv(path: Path, text: tuple[str, ...] = ()) -> pd.DataFrame:
    """A table that `as_csv` wrote. The columns in `text` stay strings, whatever they spell."""
    if not (content := path.read_bytes()).endswith(b"\n"):
        raise DebiasError(f"{path} is damaged. Delete it, and run the command again.")
    names = pd.read_csv(io.BytesIO(content), nrows=0).columns
    blanks, text = (
        {name: [""] for name in names if name not in text},
        tuple(n for n in text if n in names),
    )
    table = pd.read_csv(
        io.BytesIO(content), dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=blanks
    )
    return table.assign(**{name: table[name].str.removeprefix("'") for name in text})
