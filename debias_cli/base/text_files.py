"""Reading text files whose encoding may be unknown."""

import io
import logging
from pathlib import Path

from debias_cli.base.errors import DebiasError

log = logging.getLogger(__name__)

ENCODINGS = ["utf-8", "windows-1252"]
"""The encodings to try in turn if there is no byte-order mark.

Guessing from the statistics of the bytes would misread short files.
"""


def read_text(path: Path, encoding: str | None = None, fix: str = "save it as UTF-8") -> str:
    """Return a file's text with Unix line ends. If it isn't Unicode, warn and suggest `fix`."""
    from bs4 import UnicodeDammit  # imported here, so that --help starts quickly

    read = UnicodeDammit(
        path.read_bytes() or b"\n", [encoding] if encoding else [], user_encodings=ENCODINGS
    )
    text, used = read.unicode_markup or "", read.original_encoding
    if encoding and text and (used != encoding or read.contains_replacement_characters):
        raise DebiasError(f"{path} can't be decoded as {encoding}. Check --encoding.")
    if used and not (encoding or used.startswith("utf") or "\0" in text):
        log.warning(
            "%s isn't in a Unicode encoding, so it was read as %s. If that is wrong, %s.",
            path,
            used,
            fix,
        )
    return io.StringIO(text, newline=None).read()
