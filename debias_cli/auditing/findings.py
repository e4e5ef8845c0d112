"""What an audit finds. Every figure is a fraction, and None where it can't be measured."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from debias_cli.evaluation.results import Gate

SCHEMA = 1
PEOPLE = "Guesses about people are model-labelled, go by appearance alone, and can be wrong."


@dataclass(frozen=True)
class Cell:
    """A class, together with one value of the attribute."""

    label: str
    value: str
    training_samples: int
    """Scaled up to the whole split, if the attribute was read only on the audit's sample."""
    samples: int
    """The validation images that were looked at."""
    accuracy: float | None
    conflicting: bool
    """Whether, in training, the value is rarer in this class than in the average class."""


@dataclass(frozen=True)
class Finding:
    """An attribute that may be a shortcut, with the evidence for it."""

    name: str
    source: str
    """words, file, column, probe or clusters."""
    values: list[str]
    estimated: bool
    """Whether its figures are estimates: a model gave the values, or a sample stands for all."""
    confirmed: bool
    """Whether the validation rows, which didn't suggest it, show the gap beyond chance."""
    association: float
    """Cramér's V between the class and the value in training, as if classes were equally large."""
    gap: float | None
    """The largest difference in accuracy between two values within one class."""
    interval: tuple[float, float] | None
    """A 95% interval for the gap."""
    groups: list[Cell]
    compared: tuple[Cell, Cell]
    """The two groups that the gap lies between, the worse first. With no gap, the groups that
    differ most in training, the rarer first."""
    p_value: float | None
    """The exact test's p-value, multiplied by the number of attributes that were tested."""
    personal: bool = False
    """Whether the values are a model's guesses about people."""
    similar: list[str] = field(default_factory=list)
    """Weaker attributes that divide the images alike, or whose gap it accounts for."""
    shortcut: str | None = None
    """What to give --shortcut, to repair it by name."""


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    """The confirmed ones first, and the strongest first. Empty where nothing stands out."""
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
    """The encoder's name, and the SHA-256 of its weights."""
    max_gap: float | None = None
    report: Path | None = None
    """The HTML report, where there is a run folder. It isn't part of the JSON."""
    gates: list[Gate] = field(default_factory=list)
    """The gate on `max_gap`, if that was given."""

    @property
    def passed(self) -> bool:
        """Whether no gate failed, and none was inconclusive."""
        return all(gate.passed for gate in self.gates)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `debias audit --json` prints."""
        figures = {key: value for key, value in asdict(self).items() if key != "report"}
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
