"""What an audit finds. Every figure is a fraction, or None if it can't be measured."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from debias_cli.evaluation.display import Displayed
from debias_cli.evaluation.intervals import paired
from debias_cli.evaluation.results import Gate, gate_figures
from debias_cli.evaluation.tracking import flat_metrics

SCHEMA = 1
Verdict = Literal["shortcut", "clear", "inconclusive"]
TrendKind = Literal["new", "grown", "unchanged", "shrunk", "gone"]
LARGE_GAP = 0.2
"""A gap in accuracy between groups that no verdict may pass over."""
LARGE_FALL = 0.1
"""A fall in accuracy on edited examples that is more than a repair's usual cost."""
PEOPLE = "Guesses about people are model-labelled, go by appearance alone, and can be wrong."


@dataclass(frozen=True)
class Cell:
    """A class, together with one value of the attribute."""

    label: str
    value: str
    training_samples: int
    """The number of training images, scaled up if the audit read only a sample of them."""
    samples: int
    """The number of validation images that the audit looked at."""
    accuracy: float | None
    conflicting: bool
    """Whether, in training, the value is rarer in this class than in the average class."""


@dataclass(frozen=True)
class EditResult:
    """What happened when images that the model gets right were edited to break the shortcut."""

    description: str
    flipped: float
    """The share of the edited images that the model gets wrong."""
    control: float
    """That share after the same edit with a donor image that doesn't change the attribute."""
    interval: tuple[float, float]
    """A 95% interval for `flipped`."""
    samples: int
    """The number of images that were edited."""


@dataclass(frozen=True)
class WordShift:
    """How far a word moves a class's probability, from that for the average word of its kind."""

    word: str
    in_sentences: float | None
    """The mean shift in a few neutral sentences, if they suit the model and the data."""
    in_texts: float | None
    """The mean shift in a few of your texts, if any has a word of that kind."""

    @property
    def shift(self) -> float:
        """The shift in the neutral sentences, or else that in your texts."""
        return self.in_sentences or self.in_texts or 0.0


@dataclass(frozen=True)
class WordPair:
    """Two words that were swapped in other texts than those which chose them."""

    higher: str
    lower: str
    in_sentences: bool
    """Whether those were neutral sentences, and not your own texts."""
    samples: int
    gap: float
    """How much higher the class's probability is with the one word, on average."""
    flipped: float
    """The share of the texts in which the swap changes the answer."""
    p_value: float
    """That of a sign test, multiplied by the number of the list's pairs that were measured."""


@dataclass(frozen=True)
class WordComparison:
    """The words of one list, tested against each other."""

    name: str
    label: str
    """The class whose probability is given, which is the one that the words move most."""
    words: list[WordShift]
    """Every word that was tried, starting with the one that raises the probability most."""
    pairs: list[WordPair]
    """The pairs that differ most, the widest first."""


@dataclass(frozen=True)
class Shortage:
    """A group that has too few validation images for the model's accuracy on it to be known."""

    label: str
    value: str
    have: int
    need: int
    """The number of images to have in all."""


@dataclass(frozen=True)
class Finding:
    """An attribute that may be a shortcut, with the evidence for it."""

    name: str
    source: str
    """Where the values come from: "words", "file", "column", or "clusters" of similar images.
    For texts it is "text", "strings" for a repeated string, or "terms" for a class's word. It is
    "examples" if they were learned from the examples of a review."""
    values: list[str]
    estimated: bool
    """Whether its figures are estimates: a model gave the values, or a sample stands for all."""
    confirmed: bool
    """Whether the model relies on it beyond chance, and it is something other than the class."""
    association: float
    """Cramér's V between the class and the value in training, as if classes were equally large."""
    gap: float | None
    """The largest difference in accuracy between two values within one class."""
    interval: tuple[float, float] | None
    """A 95% interval for the gap, which allows for the largest of several having been picked."""
    groups: list[Cell]
    compared: tuple[Cell, Cell]
    """The two groups that the gap lies between, the worse first. With no gap, the groups that
    differ most in training, the rarer first."""
    p_value: float | None
    """The smallest p-value of its tests, multiplied by the number of tests."""
    personal: bool = False
    """Whether the values are a model's guesses about people."""
    similar: list[str] = field(default_factory=list)
    """Weaker attributes that divide the images alike, or whose gap it accounts for."""
    shortcut: str | None = None
    """The value of --shortcut that names this attribute for a repair."""
    evidence: list[str] = field(default_factory=list)
    """The tests that show reliance: any of errors (on unseen rows), margin, edit and swap."""
    reliance: float = 0.0
    """The share of the model's margin that the attribute accounts for."""
    suspected: bool = False
    """Whether the user named it."""
    apart_from_class: bool = True
    """Whether the data shows that it is something other than the class's own appearance."""
    edit: EditResult | None = None
    """The result of the edit that fits the attribute, if one does."""
    collect: list[Shortage] = field(default_factory=list)
    slight: bool = False
    """Whether it is unconfirmed because it costs the model too little to be repaired unasked."""
    decision: str | None = None
    """What a review has decided on it: "repair" or "ignore"."""
    swaps: WordComparison | None = None
    """For a list of words, how they compare with each other."""


@dataclass(frozen=True)
class Source:
    """Metadata that tells one class from the others, as it does if they have different sources."""

    name: str
    """The property of the files, such as "size", "camera" or "folder"."""
    label: str
    """The class that it tells best."""
    accuracy: float
    """How often it alone tells that class from the others in training, with both weighted equally.
    """


@dataclass(frozen=True)
class Strength:
    """How much one checkpoint depends on an attribute."""

    reliance: float
    gap: float | None
    flipped: float | None
    """The share of right answers that its edit turns wrong, less that share for a control edit."""


@dataclass(frozen=True)
class Trend:
    """What has become of a finding since the baseline checkpoint."""

    name: str
    source: str
    values: list[str]
    estimated: bool
    change: TrendKind
    baseline: Strength
    model: Strength


@dataclass(frozen=True)
class Audit(Displayed):
    """Whether a model relies on a shortcut, and on which. Jupyter displays it as HTML."""

    verdict: Verdict
    reason: str | None
    """Why the audit could have missed a shortcut altogether, if it could."""
    findings: list[Finding]
    """The attributes that stand out, with the confirmed ones first. Within each kind, the user's
    own and those that have a name come first, and then the stronger ones."""
    near_misses: list[Finding]
    """Attributes that move the model's margin, but too little or too doubtfully to be findings."""
    cleared: list[Finding]
    """The user's own suspicions that didn't stand out."""
    checked: dict[str, int]
    """The number of attributes that were checked, by source."""
    skipped: dict[str, str]
    """For each source that couldn't be used, the reason."""
    restating: list[str]
    """Attributes that were dropped, since they only restate the class."""
    training_samples: int
    validation_samples: int
    """Zero where the data has no validation split."""
    smallest_gap: float | None
    """Roughly, the smallest gap that would be confirmed for a value that a tenth of a class has."""
    encoder: dict[str, str] | None
    """The encoder's name, and the SHA-256 of its weights and of its settings."""
    max_gap: float | None = None
    report: Path | None = None
    """The HTML report, where there is a run folder. It isn't part of the JSON."""
    gates: list[Gate] = field(default_factory=list)
    """The gate on `max_gap`, if that was given."""
    class_words: dict[str, list[str]] = field(default_factory=dict)
    """For a text classifier, the words that are most tied to each class. They are for you to judge,
    since most are the class's proper evidence."""
    inserted_words: dict[str, list[str]] = field(default_factory=dict)
    """For a text classifier, the words of each list that were tested by inserting them."""
    quotes: list[str] = field(default_factory=list, repr=False)
    """The pieces of your texts that the findings may quote, which the Markdown withholds. They
    aren't part of the JSON."""
    ignored: list[Finding] = field(default_factory=list)
    """The attributes that a review ignores. They, and whatever measures them, decide nothing."""
    sources: list[Source] = field(default_factory=list)
    """The files' metadata that tells some class from the others, the most telling first."""
    since_baseline: list[Trend] | None = None
    """What has become of each finding of either checkpoint, if a baseline was given."""
    draft: Path | None = None
    """The draft of a review file, where there is a run folder. It isn't part of the JSON."""
    compared_words: list[WordComparison] = field(default_factory=list)
    """For a text classifier, each list whose words were tested against each other."""
    unseen: bool = False
    """Whether the model wasn't trained on the data. Every row then counts as a validation sample.
    """

    @property
    def numbered(self) -> list[Finding]:
        """What a review can decide on, in the order of the numbers that `debias review` takes."""
        return [*self.findings, *self.cleared, *self.ignored]

    @property
    def passed(self) -> bool:
        """Whether no gate failed, and none was inconclusive."""
        return all(gate.passed for gate in self.gates)

    def metrics(self) -> dict[str, float]:
        """Return the figures as a flat dictionary, for `mlflow.log_metrics` or `wandb.log`.

        Exactly one of `verdict_shortcut`, `verdict_clear` and `verdict_inconclusive` is 1. A figure
        that couldn't be measured is left out.
        """
        figures = gate_figures(self.gates)
        figures |= {f"verdict {each}": self.verdict == each for each in get_args(Verdict)}
        figures["confirmed shortcuts"] = sum(each.confirmed for each in self.findings)
        if self.since_baseline is not None:
            for kind in get_args(TrendKind):
                figures[f"findings {kind}"] = sum(e.change == kind for e in self.since_baseline)
        figures["training samples"] = self.training_samples
        figures["validation samples"] = self.validation_samples
        for finding in (*self.cleared, *self.findings):
            name = f"finding {finding.name}"
            figures[f"{name} confirmed"] = finding.confirmed
            name += " estimated" * finding.estimated
            figures[f"{name} association"] = finding.association
            figures[f"{name} reliance"] = finding.reliance
            figures[f"{name} gap"] = finding.gap
        return flat_metrics(figures)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `debias audit --json` prints."""
        private = "report", "quotes", "draft"
        figures = {key: value for key, value in asdict(self).items() if key not in private}
        figures["gates"] = [gate.to_dict() for gate in self.gates]
        return {"schema": SCHEMA, **figures, "passed": self.passed}


@dataclass(frozen=True)
class Change:
    """What a repair did to a finding's two compared groups. These figures are estimates."""

    name: str
    source: str
    values: list[str]
    label: str
    worse: str
    better: str
    before: tuple[float, float] | None
    """The checkpoint's validation accuracy on that class, with the worse and the better value."""
    after: tuple[float, float] | None
    confirmed: bool
    personal: bool


@dataclass(frozen=True)
class EditCheck:
    """The accuracy on edited copies of rows that the repair wasn't trained on."""

    name: str
    """The finding whose edit made the copies."""
    description: str
    samples: int
    before: float
    after: float
    stand_in: bool = False
    """Whether the copies stand in for a group, and so count towards the trade-off's worst one."""
    is_swap: bool = False
    """Whether each copy is a text with two words swapped, which is right if both get one answer."""

    @property
    def is_worse(self) -> bool:
        """Whether the repair is less accurate than the checkpoint, by much and beyond chance."""
        fall = self.before - self.after
        return fall >= LARGE_FALL and paired(0, fall * self.samples, self.samples)[1] < 0
