"""Keeping an audit's questions in its run folder, and writing the review that answers them.

Deciding on a finding needs no model, so this module imports none until it is given a path to find.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from debias_cli.auditing.review.parsing import parsed, read_review
from debias_cli.auditing.review.questions import Answers, Questions
from debias_cli.auditing.review.shortcut import Review
from debias_cli.auditing.review.writing import as_toml
from debias_cli.base import files
from debias_cli.base.documents import from_toml
from debias_cli.base.errors import DebiasError
from debias_cli.base.text_files import read_text
from debias_cli.recipe.store.names import DRAFT, FINDINGS, FRESH_DRAFT, OWN_NAMES, QUESTIONS

if TYPE_CHECKING:
    from debias_cli.auditing.review.examples import Catalogue

log = logging.getLogger(__name__)

_QUESTIONS = TypeAdapter(Questions)


def keep(folder: Path, questions: Questions) -> Path:
    """Store the questions and their draft, and return the draft's path.

    Users edit DIR/review.toml where it lies, so it is replaced only if it is still the last draft.
    """
    public, own = folder / DRAFT, folder / FRESH_DRAFT
    content = as_toml(questions.draft).encode()
    last = own.read_bytes() if own.is_file() else None
    is_free = not public.exists() or (public.is_file() and public.read_bytes() in (last, content))
    if is_free:
        files.write(public, content)
    else:
        log.info("%s has your changes, so it was left alone. The new draft is %s.", public, own)
    files.write(own, content)
    files.write(folder / QUESTIONS, _QUESTIONS.dump_json(questions))
    return public if is_free else own


def answers_for(folder: Path) -> Answers:
    """Return the draft of a run folder's last audit, ready for decisions."""
    with suppress(OSError, ValueError):
        if (folder / FINDINGS).exists():  # which is removed once it is out of date
            questions = _QUESTIONS.validate_json((folder / QUESTIONS).read_bytes())
            return Answers(questions, partial(_find, cache(partial(_catalogue, folder))))
    raise DebiasError(
        f"{folder} has no audit to review. First run: debias audit MODEL DATA --out "
        f"{quote(str(folder))}"
    )


def write(
    review: Review, path: Path, folder: Path, update: bool, renamed: Mapping[str, str]
) -> None:
    """Write a review file. One that exists is changed only with `update`, which adds to it.

    `renamed` has the earlier name of each entry that has a new one.
    """
    if any(path.resolve().is_relative_to((folder / name).resolve()) for name in OWN_NAMES):
        raise DebiasError(f"{path} belongs to the run folder. Give --out another file.")
    if path.is_dir():
        raise DebiasError(f"{path} is a folder. Give --out a file, such as {path / DRAFT}.")
    text, fresh = as_toml(review), folder / FRESH_DRAFT
    ours = text.encode(), b"", *([fresh.read_bytes()] if fresh.is_file() else [])
    if path.exists() and path.read_bytes() not in ours:
        if not update:
            raise DebiasError(
                f"{path} already exists. Give --update to add these decisions to it, or give "
                "--out another file."
            )
        read_review(path)  # This refuses a file that is no review.
        text = as_toml(review, read_text(path), renamed)
    parsed(from_toml(text))  # This refuses what the other commands would.
    files.write(path.resolve(), text.encode())


def _find(opened: Callable[[], "Catalogue"], path: str) -> tuple[str, str]:
    catalogue = opened()
    if (row := catalogue.row(path)) is None:
        raise DebiasError(
            f"{path} isn't a training or validation example of this run. Give its path as DATA "
            "does, or its number among the examples to sort."
        )
    return catalogue.name(row), catalogue.digest(row)


def _catalogue(folder: Path) -> "Catalogue":
    from debias_cli.auditing.review.examples import Catalogue
    from debias_cli.recipe.store.folder import RunFolder
    from debias_cli.recipe.store.workspace import Workspace

    return Catalogue.of(Workspace(RunFolder.open(folder)).rows)
