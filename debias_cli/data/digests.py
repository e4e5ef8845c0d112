"""Recognising identical inputs by a digest of their content, so that they count only once."""

import hashlib

import numpy as np

from debias_cli.base.threads import map_reads
from debias_cli.data.input_files import InputFiles

THREADS, CHUNK = 4, 256


def digest(content: bytes) -> int:
    """Return the first 64 bits of the content's SHA-256."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big", signed=True)


def of_files(files: InputFiles) -> np.ndarray:
    """Return each row's digest. White space around the content is ignored, as it is in a text."""

    def read(row: int) -> int:
        try:
            return digest(files.content(row).strip())
        except (OSError, ValueError):  # whatever decodes the file reports this
            return digest(repr(files.paths[row]).encode())

    rows = first_copies(np.array(files.paths, dtype=object))
    distinct, places = np.unique(rows, return_inverse=True)
    chunks = (distinct[start : start + CHUNK].tolist() for start in range(0, len(distinct), CHUNK))
    found = [each for chunk in chunks for each in map_reads(read, chunk, THREADS)]
    return np.array(found, dtype=np.int64)[places]


def first_copies(keys: np.ndarray) -> np.ndarray:
    """Return, for each row, the first row that has the same key."""
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[places]


def independent_units(subjects: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Number the units that count as one observation each, from 0 and with no gap.

    A unit is a subject, together with any later copies of its inputs.
    """
    return np.unique(subjects[first_copies(digests)], return_inverse=True)[1]
