"""Allowing one writer at a time in a run folder. The system frees a killed process's lock."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from debias_cli.base import files
from debias_cli.base.errors import DebiasError
from debias_cli.recipe.store.names import RECORD, STAGED

LOCK = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Hold the folder's lock, and yield whether this is the outermost of any nested blocks.

    What killed jobs left half written is removed first. A folder that was made only for the lock
    is removed afterwards.
    """
    if folder.is_file():
        raise DebiasError(f"{folder} is a file. Give --out a folder.")
    file = folder.resolve() / LOCK
    if file.is_file() and file.stat().st_size and not (folder / RECORD).exists():
        raise DebiasError(
            f"A run in {folder} would replace the file {LOCK} that is there. Choose another --out."
        )
    lock, made = FileLock(file, is_singleton=True), [p for p in file.parents if not p.exists()]
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise DebiasError(
            f"Another debias process is using {folder}. Wait for it to finish, or use another "
            "folder."
        ) from error
    except OSError as error:
        raise files.unwritable(folder, error) from error
    try:
        if lock.lock_counter == 1 and (folder / RECORD).exists():
            files.remove_drafts(folder, *STAGED)
        yield lock.lock_counter == 1
    finally:
        with suppress(OSError):
            if lock.lock_counter == 1 and not (folder / RECORD).exists():
                file.unlink()
                for path in made:
                    path.rmdir()
        lock.release()
