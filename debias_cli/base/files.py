"""Writing files and folders so that they appear whole or not at all."""

import csv
import io
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

import pandas as pd

from debias_cli.base.errors import DebiasError, HaltedError

FORMULA = tuple("=+-@'\t\r")


@contextmanager
def staged(target: Path, own: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder. It replaces `target` if the block succeeds.

    A folder keeps what the user has added to it: every entry that the new folder lacks, unless it
    matches one of the patterns in `own`. Each call has a path of its own, because several jobs may
    write the same file of a shared cache.
    """
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    new_parent = False
    try:
        new_parent = not target.parent.exists()
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if draft.is_dir():
            _replace_folder(draft, target, own)
        else:
            draft.replace(target)
    except OSError as error:
        raise unwritable(target, error) from error
    finally:
        with suppress(OSError):
            remove(draft)
            if new_parent:
                target.parent.rmdir()  # this fails, as it should, unless the folder is empty


def remove_drafts(folder: Path, *targets: str) -> None:
    """Remove what killed jobs had staged for these paths or patterns. No job may be writing one."""
    for target in map(Path, targets):
        with suppress(OSError):
            for draft in [*folder.glob(str(target.with_name(f".{target.name}.*partial")))]:
                remove(draft)


def _replace_folder(draft: Path, target: Path, own: Sequence[str]) -> None:
    """Move `draft` to `target`. A folder can't be overwritten, so `target` is first moved aside."""
    old = target.with_name(f".{target.name}.old")

    def retire_old() -> None:
        if old.is_dir() and not old.is_symlink():
            target.mkdir(exist_ok=True)
            for entry in list(old.iterdir()):
                if not ((target / entry.name).exists() or any(map(entry.match, own))):
                    entry.rename(target / entry.name)
        remove(old)

    retire_old()  # a killed process may have left one behind
    if target.is_dir():
        target.rename(old)
    draft.replace(target)
    retire_old()


def unwritable(target: Path, error: OSError) -> HaltedError:
    return HaltedError(
        f"Can't write {target}: {error.strerror or error}. Free some disk space, or choose a "
        "folder that you can write to."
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
    """Return a file's CRC-32, to detect damage such as the zeros that a power cut can leave."""
    stat = path.stat()
    return _checksum(path.absolute(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@lru_cache(maxsize=4096)
def _checksum(path: Path, *_: int) -> int:
    with path.open("rb") as file:
        return reduce(
            lambda crc, part: zlib.crc32(part, crc), iter(lambda: file.read(2**20), b""), 0
        )


def shareable(text: str) -> str:
    """Shorten a local absolute path, so that it reveals nothing of the folders around it.

    It becomes relative to the working directory or, if it lies elsewhere, just its last part. Any
    other text is returned as it is.
    """
    path, here = Path(text), Path.cwd()
    if not (path.is_absolute() and os.path.isdir(path.parent)):  # noqa: PTH112 (it never raises)
        return text
    return path.relative_to(here).as_posix() if path.is_relative_to(here) else path.name


def as_json(document: Any) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()


def as_csv(table: pd.DataFrame) -> bytes:
    """Encode a table as CSV, with an apostrophe before any text that looks like a formula."""
    text = table.select_dtypes(exclude="number")
    escaped = {
        str(name): cells.mask(cells.str.startswith(FORMULA, na=False), "'" + cells)
        for name, cells in text.astype("string").items()
    }
    written = table.assign(**escaped).rename(columns=lambda n: "'" * n.startswith(FORMULA) + n)
    return written.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).encode()


def read_csv(path: Path, text: tuple[str, ...] = ()) -> pd.DataFrame:
    """Read a table that `as_csv` wrote. The columns named in `text` always stay strings."""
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
