"""Bytes as text."""

import io
import logging
from pathlib import Path

from debias_cli.base.errors import DebiasError

log = logging.getLogger(__name__)

ENCODINGS = ["utf-8", "windows-1252"]
"""Tried in turn where there is no byte-order mark. Guessing by statistics misreads short files."""


def read_text(path: Path, encoding: str | None = None, fix: str = "save it as UTF-8") -> str:
    """With any kind of line end as a newline. `fix` is offered where the encoding is a guess."""
    from bs4 import UnicodeDammit  # which --help needn't wait for

    read = UnicodeDammit(
        path.read_bytes() or b"\n", [encoding] if encoding else [], user_encodings=ENCODINGS
    )
    text, used = read.unicode_markup or "", read.original_encoding
    if encoding and text and (used != encoding or read.contains_replacement_characters):
        raise DebiasError(f"{path} isn't in {encoding}. Check --encoding.")
    if used and not (encoding or used.startswith("utf") or "\0" in text):
        log.warning("%s isn't Unicode, and is read as %s. If that is wrong, %s.", path, used, fix)
    return io.StringIO(text, newline=None).read()
