"""`debias review`, which does in a terminal or a script what audit.html does in a browser."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import as_listed
from debias_cli.base.paths import user_path
from debias_cli.cli import options as o
from debias_cli.cli import views
from debias_cli.cli.console import finish, is_interactive, paragraph, reporting, say

if TYPE_CHECKING:
    from debias_cli.auditing.review.questions import Answers

NUMBERS = re.compile(r"\s*\d{1,9}(\s*[, ]\s*\d{1,9})*\s*")


def review(
    folder: o.Folder,
    accept: Annotated[
        list[str] | None, o.option("The number of a finding to repair. Can be repeated.", "N")
    ] = None,
    reject: Annotated[
        list[str] | None,
        o.option("The number of a finding that is no shortcut. Can be repeated.", "N"),
    ] = None,
    rename: Annotated[
        list[str] | None, o.option("A new name for a finding. Can be repeated.", "N=NAME")
    ] = None,
    sort: Annotated[
        str | None,
        o.option(
            "The shortcut that --example is about: a finding's number, or a name for one that the "
            "audit missed.",
            "N|NAME",
        ),
    ] = None,
    example: Annotated[
        list[str] | None,
        o.option(
            'A value and its examples, as in "with a sticker=3,7,12". Give their numbers among '
            "the examples to sort, or one path. Can be repeated.",
            "VALUE=LIST",
        ),
    ] = None,
    out: Annotated[
        Path, o.option("The review file to write.", "FILE", default="review.toml")
    ] = Path("review.toml"),
    update: Annotated[
        bool,
        typer.Option("--update", help="Add to the file if it exists, and keep its other entries."),
    ] = False,
) -> None:
    """Decide which of an audit's findings are shortcuts, and write that to a review file.

    With no decisions, it asks for them in a terminal, and otherwise lists what there is to decide.
    """
    with reporting():
        from debias_cli.recipe import review as stored

        folder, out = user_path(folder), user_path(out)
        answers = stored.answers_for(folder)
        if accept or reject or rename or sort or example:
            _apply(answers, accept or [], reject or [], rename or [], sort, example or [])
        elif is_interactive():
            if out.exists() and not update:  # ask now, before any answer could be lost
                update = typer.confirm(f"{out} exists. Add your answers to it?", abort=True)
            _interview(answers)
        else:
            _list(answers)
            return
        if not (found := answers.review()).shortcuts:
            raise DebiasError(
                "Nothing was decided, so no file was written. Accept or reject a finding, or sort "
                "some examples."
            )
        pairs = zip(answers.shortcuts, answers.questions.draft.shortcuts, strict=False)
        stored.write(found, out, folder, update, {new.name: old.name for new, old in pairs})
        views.table(["shortcut", "decision"], [], [(e.name, e.decision) for e in found.shortcuts])
        finish(f"The review is in {out}.", "prune", folder, "--review", out)


def _apply(
    answers: Answers,
    accept: Sequence[str],
    reject: Sequence[str],
    rename: Sequence[str],
    sort: str | None,
    example: Sequence[str],
) -> None:
    accepted, rejected = (
        [number for each in typed for number in _numbers(each, option)]
        for typed, option in ((accept, "--accept"), (reject, "--reject"))
    )
    answers.decide(accepted, rejected)
    for number, name in (_pair(each, "--rename", "2=sticker") for each in rename):
        answers.rename(_numbers(number, "--rename")[0], name)
    if bool(sort and sort.strip()) != bool(example):
        raise DebiasError(
            'Give --sort and --example together, as in: --sort sticker --example "with=3,7" '
            '--example "without=1,2"'
        )
    examples: dict[str, list[int | str]] = {}
    for value, named in (_pair(each, "--example", '"with a sticker=3,7,12"') for each in example):
        own = _numbers(named, "--example") if NUMBERS.fullmatch(named) else [named]
        examples.setdefault(value, []).extend(own)
    if sort:
        answers.sort(answers.entry(sort), examples)


def _numbers(typed: str, option: str) -> list[int]:
    if not NUMBERS.fullmatch(typed):
        raise DebiasError(f"{option} takes a finding's number, such as 2, not {typed!r}.")
    return [*map(int, re.findall(r"\d+", typed))]


def _pair(typed: str, option: str, example: str) -> tuple[str, str]:
    left, _, right = map(str.strip, typed.partition("="))
    if not (left and right):
        raise DebiasError(f"{option} must be written as in {example}, not {typed!r}.")
    return left, right


def _show_finding(answers: Answers, number: int) -> None:
    entry, status, summary = answers.questions.findings[number - 1]
    paragraph(summary, f"{number}. {answers.shortcuts[entry].name} ({status}).")


def _list(answers: Answers) -> None:
    for number in range(1, len(answers.questions.findings) + 1):
        _show_finding(answers, number)
    say("The audit has no findings." * (not answers.questions.findings))
    rows = [(number, *each) for number, each in enumerate(answers.questions.examples, 1)]
    views.table(["number", "class", "example to sort"], [], rows)
    say("To write a review, give --accept N or --reject N, or give --sort and --example.")


def _ask(question: str, valid: Sequence[str] = ()) -> str:
    """Return an answer, which must be empty or among the `valid` ones if there are any."""
    while True:
        answer = str(typer.prompt(question, "", show_default=False)).strip()
        if not (answer and valid) or answer.lower() in valid:
            return answer.lower() if valid else answer
        say(f"Type one of {', '.join(valid)}, or just press Enter.")


def _interview(answers: Answers) -> None:
    for number in range(1, len(answers.questions.findings) + 1):
        _show_finding(answers, number)
        choice = _ask("Type r to repair it or i to ignore it, or press Enter to skip", ["r", "i"])
        answers.decide([number] * (choice == "r"), [number] * (choice == "i"))
        if choice and (name := _ask("Type a new name, or press Enter to keep this one")):
            answers.rename(number, name)
        say("")
    while which := _ask("To sort examples, type a finding's number or a new shortcut's name"):
        try:
            return _sort(answers, answers.entry(which))
        except DebiasError as error:
            say(str(error))
    return None


def _sort(answers: Answers, place: int) -> None:
    answers.sort(place, {})  # This refuses an entry that takes no examples.
    values = [*(answers.shortcuts[place].words or answers.shortcuts[place].examples)]
    while len({*values}) < 2:
        values = [*filter(None, as_listed(_ask("Name its values, with commas between them")))]
    keys = {str(number): value for number, value in enumerate(values, 1)}
    say(", ".join(f"{key} is {value}" for key, value in keys.items()) + ".")
    for number, (label, shown) in enumerate(answers.questions.examples, 1):
        paragraph(shown, f"{number} of {len(answers.questions.examples)}, {label}:")
        if (
            key := _ask("Type its value's number, Enter to skip or q to stop", [*keys, "q"])
        ) == "q":
            return
        answers.sort(place, {keys[key]: [number]} if key else {})
