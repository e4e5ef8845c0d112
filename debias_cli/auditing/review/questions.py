"""What an audit asks its user, and the review that the answers make."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from debias_cli.auditing.review.shortcut import IGNORE, REPAIR, UNDECIDED, Review, Shortcut
from debias_cli.base.errors import DebiasError
from debias_cli.base.spelling import loosely


class Question(NamedTuple):
    """A finding, as a terminal shows it."""

    entry: int
    """The place of its entry in the draft."""
    status: str
    summary: str


class Example(NamedTuple):
    """An example to sort, as a terminal shows it."""

    label: str
    shown: str
    """The path of an image's file, or the start of a text."""


@dataclass(frozen=True)
class Questions:
    draft: Review
    findings: list[Question]
    examples: list[Example]
    """What to show for each name of the draft's `to_sort`."""


@dataclass
class Answers:
    """A review in the making. Findings and examples are known by their numbers, from 1."""

    questions: Questions
    find: Callable[[str], tuple[str, str]]
    """Takes the path of any training or validation example, and returns its name and digest."""
    shortcuts: list[Shortcut] = field(init=False)
    digests: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        draft = self.questions.draft
        self.shortcuts, self.digests = [*draft.shortcuts], {**draft.digests}

    def decide(self, accepted: Sequence[int], rejected: Sequence[int]) -> None:
        decisions = {self._place(number): REPAIR for number in accepted}
        for number in rejected:
            if decisions.setdefault(self._place(number), IGNORE) != IGNORE:
                raise DebiasError(f"Finding {number} is both accepted and rejected. Choose one.")
        for place, decision in decisions.items():
            self.shortcuts[place] = replace(self.shortcuts[place], decision=decision)

    def rename(self, number: int, name: str) -> None:
        place = self._place(number)
        self.shortcuts[place] = replace(self.shortcuts[place], name=name.strip())

    def entry(self, which: str) -> int:
        """Return the place of the finding with this number or name, or else start a shortcut."""
        if which.strip().isdecimal():
            return self._place(int(which))
        names = [loosely(each.name) for each in self.shortcuts]
        if loosely(which) not in names:
            self.shortcuts.append(Shortcut(which.strip(), UNDECIDED))
        return [*names, loosely(which)].index(loosely(which))

    def sort(self, place: int, examples: Mapping[str, Iterable[int | str]]) -> None:
        """Give examples of an entry's values, by their numbers or their paths. That accepts it."""
        entry = self.shortcuts[place]
        if entry.column or entry.measure or entry.terms:
            raise DebiasError(
                f'The shortcut "{entry.name}" is read exactly, so it takes no examples. To start '
                "another, give a new name."
            )
        given = {value: [*map(self._example, own)] for value, own in examples.items()}
        moved = {name for names in given.values() for name in names}
        kept = {v: [name for name in own if name not in moved] for v, own in entry.examples.items()}
        for value, names in given.items():
            spelt = next((each for each in kept if loosely(each) == loosely(value)), value.strip())
            kept[spelt] = [*kept.get(spelt, ()), *names]
        decision = REPAIR if entry.decision == UNDECIDED else entry.decision
        self.shortcuts[place] = replace(entry, examples=kept, decision=decision)

    def review(self) -> Review:
        return Review(self.shortcuts, (), self.digests).decided()

    def _place(self, number: int) -> int:
        if not 1 <= number <= (count := len(self.questions.findings)):
            known = f"The last is {count}." if count else "The audit has none."
            raise DebiasError(f"There is no finding {number}. {known}")
        return self.questions.findings[number - 1].entry

    def _example(self, which: int | str) -> str:
        names = self.questions.draft.to_sort
        if isinstance(which, int) and not 1 <= which <= len(names):
            raise DebiasError(f"There is no example {which} to sort. The last is {len(names)}.")
        if isinstance(which, int) or which in names:
            return names[which - 1] if isinstance(which, int) else which
        name, self.digests[name] = self.find(which)
        return name
