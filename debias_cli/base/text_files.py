"""Reading text files whose encoding may be unknown."""

import io
import logging
from pathlib import Path

from debias_cli.base.errors import DebiasError

log = logging.getLogger(__name__)

ENCODINGS = ["utf-8", "windows-1252"]
"""These are tried in turn if there is no byte-order mark. Statistics would misread short files."""


def read_text(path: Path, encoding: str | None = None, fix: str = "save it as UTF-8") -> str:
    """Return a file's text with Unix line ends. If it isn't Unicode, warn and suggest `fix`."""
    from bs4 import UnicodeDammit  # imported here, so that --help starts quickly

    read = UnicodeDammit(
        path.read_bytes() or b"\n", [encoding] if encoding else [], user_encodings=ENCODINGS
    )
    text, used = read.unicode_markup or "", read.original_encoding
    if encoding and text and (used != encoding or read.contains_replacement_characters):
        raise DebiasError(f"{path} isn't in {encoding}. Check --encoding.")
    if used and not (encoding or used.startswith("utf") or "\0" in text):
        log.warning("%s isn't Unicode, and is read as %s. If that is wrong, %s.", path, used, fix)
    return io.StringIO(text, newline=None).read()
