"""Finding the images that can't be read, and those that are copies of each other."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from debias_cli.base.errors import DebiasError
from debias_cli.base.runtime import Progress
from debias_cli.data.input_files import NOT_FOUND, InputFiles, UnreadableError
from debias_cli.data.listing import Listing
from debias_cli.data.locate import SEARCH_DEPTH
from debias_cli.data.modality import Modality

THREADS, CHUNK = 4, 256
MOST_LISTED = 100


def unreadable(files: InputFiles, modality: Modality, progress: Progress) -> dict[int, str]:
    """Return the reason for each row whose image can't be decoded."""
    decode = modality.decoder(files)

    def fault(row: int) -> str | None:
        try:
            decode(row)
        except UnreadableError as error:
            return error.reason
        return None

    found: dict[int, str] = {}
    total, task = len(files.paths), "Checking the examples"
    progress(task, 0, total)
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, total, CHUNK):
            rows = range(start, min(start + CHUNK, total))
            found |= {r: why for r, why in zip(rows, pool.map(fault, rows), strict=True) if why}
            progress(task, rows.stop, total)
    return found


def refusal(listing: Listing, faults: dict[int, str]) -> DebiasError:
    total = len(listing.rows)
    if len(faults) == total and set(faults.values()) == {NOT_FOUND}:
        return DebiasError(
            f"Can't find any of the {total:,} images, such as {listing.cite(0)}. The search "
            f"covered {listing.root}, to a depth of {SEARCH_DEPTH} folders. Give the images' "
            "folder with --images, or the right column with --path-column."
        )
    cited = [f"{listing.cite(row)}: {why}" for row, why in list(faults.items())[:MOST_LISTED]]
    rest = f"; debias inspect --json lists all {len(faults):,}" if len(faults) > len(cited) else ""
    return DebiasError(
        f"Can't read {len(faults):,} of {total:,} examples under {listing.root}: "
        f"{'; '.join(cited)}{rest}. Replace them, or leave them out with --skip-unreadable."
    )


@contextmanager
def naming_all_unreadable(
    listing: Listing | None, modality: Modality, progress: Progress
) -> Iterator[None]:
    """If an image in the block is unreadable, check them all and raise an error that lists them.

    Checking only after a failure means that good data is decoded only once.
    """
    try:
        yield
    except UnreadableError as error:
        if listing and (faults := unreadable(listing.files, modality, progress)):
            raise refusal(listing, faults) from error
        raise


def copies(
    files: InputFiles, progress: Progress, splits: Sequence[str] | None = None
) -> list[list[int]]:
    """Return the sets of rows with identical files. Given `splits`, keep sets that span several."""

    def digest(row: int) -> object:
        return hashlib.sha256(files.content(row)).digest()

    def alike(rows: Sequence[int], key: Callable[[int], object]) -> list[list[int]]:
        groups = defaultdict(list)
        for row in rows:
            with suppress(OSError, ValueError):
                if value := key(row):  # empty files don't count as copies of each other
                    groups[value].append(row)
        return [g for g in groups.values() if len({splits[r] if splits else r for r in g}) > 1]

    suspects, task = alike(range(len(files.paths)), files.size), "Looking for duplicates"
    found = []
    for done, rows in enumerate(suspects):
        progress(task, done, len(suspects))
        found += alike(rows, digest)
    if suspects:
        progress(task, len(suspects), len(suspects))
    return sorted(found)
