"""What an evaluation finds. Every figure is a fraction, and None where it can't be computed."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import pandas as pd

SCHEMA = 1
TINY = 30
Outcome = Literal["passed", "failed", "inconclusive"]


@dataclass(frozen=True)
class Difference:
    """The model's accuracy less the baseline's, on the same images."""

    value: float
    interval: tuple[float, float]
    """A 95% interval for paired samples."""

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Difference":
        low, high = stored["interval"]
        return cls(stored["value"], (low, high))

    @property
    def is_fall(self) -> bool:
        """Whether it is clearly one."""
        return self.interval[1] < 0


@dataclass(frozen=True)
class Group:
    """A class, together with one value of each of some attributes."""

    label: str
    attributes: dict[str, str]
    samples: int
    accuracy: float | None
    """Null for an empty group."""
    interval: tuple[float, float] | None
    """Wilson's 95% interval for the accuracy."""
    tiny: bool
    """Whether it has images, but fewer than 30 independent ones: a subject's count as one."""
    train_samples: int | None
    """Null where the data has no training rows with these attributes."""
    minority: bool
    """Whether no group of these attributes has fewer training rows."""
    difference: Difference | None

    @property
    def name(self) -> str:
        return ", ".join([self.label, *(f"{k}={v}" for k, v in self.attributes.items())])


@dataclass(frozen=True)
class AttributeFigures:
    """The figures over the groups of one column, or of several that are crossed."""

    columns: list[str]
    unknown: int
    """Rows with an empty cell, which count in none of these groups."""
    worst_group_accuracy: float
    minority_group_accuracy: float | None
    """On the group with the fewest training rows. Groups that tie are pooled."""
    unbiased_accuracy: float
    """The mean of the groups' accuracies."""
    unbiased_accuracy_gap: float
    """The plain accuracy less the unbiased accuracy."""
    train_weighted_accuracy: float | None
    """The groups' accuracies, weighted by their shares of the training rows."""
    cluster_purity: float | None
    """The share of images that have their cluster's commonest value."""
    differences: dict[str, Difference] = field(default_factory=dict)
    """From the baseline's, by the name of each of the accuracies above that has a value."""


@dataclass(frozen=True)
class Rates:
    """One label of a multi-label model, on the images that have some attributes."""

    attributes: dict[str, str]
    estimated: bool
    """Whether the attributes were inferred."""
    positives: int
    negatives: int
    true_positive_rate: float | None
    false_positive_rate: float | None
    auroc: float | None


@dataclass(frozen=True)
class Label(Rates):
    """The same on all images."""

    name: str
    threshold: float
    """The probability above which the answer is yes."""
    unbiased_auroc: dict[str, float | None]
    """By column, with its values weighted evenly within yes and within no."""
    groups: list[Rates]


@dataclass(frozen=True)
class Clusters:
    """k-means on the model's embeddings of the images scored."""

    k: int
    class_purity: float
    """The share of images that have their cluster's commonest class."""


@dataclass(frozen=True)
class Gate:
    name: str
    threshold: float
    value: float | None
    """Null where no row gives the figure."""
    outcome: Outcome
    estimated: bool = False
    """Whether the value is over groups that an encoder gave."""
    group: str | None = None
    """For max-group-drop and the AUROC gates, the class, group or label that did worst."""
    reason: str | None = None
    """For an inconclusive gate, what is missing and about how many rows would settle it."""

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def to_dict(self) -> dict[str, Any]:
        """Return the gate as JSON has it, with the optional fields only where they apply."""
        optional = "estimated", "group", "reason"
        fields = {key: v for key, v in asdict(self).items() if v or key not in optional}
        return fields | {"passed": self.passed}


@dataclass(frozen=True)
class Evaluation:
    split: str
    samples: int
    accuracy: float
    """The plain average over the images."""
    interval: tuple[float, float]
    difference: Difference | None
    worst_group_accuracy: float | None
    """Over all true groups. Null where no attribute was named."""
    sparsity: float
    classes: list[Group]
    groups: list[Group]
    attributes: list[AttributeFigures]
    clusters: Clusters | None
    estimated_groups: list[Group]
    """Groups from a run's probe, or from words. Their figures are estimates."""
    estimated_worst_group_accuracy: float | None
    baseline: "Evaluation | None" = None
    gates: list[Gate] = field(default_factory=list)
    predictions: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    """A row for each image. It isn't part of the JSON."""
    worst_group_difference: Difference | None = None
    estimated_worst_group_difference: Difference | None = None
    warnings: list[str] = field(default_factory=list)
    """Of images and subjects that are in two splits."""
    labels: list[Label] = field(default_factory=list)
    """Those of a multi-label model. Its classes are each label's no and yes."""

    @property
    def falls(self) -> list[Group]:
        """The classes and true groups that are clearly worse off than under the baseline."""
        fallen = [g for g in (*self.classes, *self.groups) if g.difference and g.difference.is_fall]
        return sorted(fallen, key=lambda group: group.difference.value if group.difference else 0)

    @property
    def passed(self) -> bool:
        """Whether no gate failed, and none was inconclusive."""
        return all(gate.passed for gate in self.gates)

    def to_dict(self) -> dict[str, Any]:
        """The document that `debias evaluate --json` prints."""
        figures = asdict(replace(self, baseline=None, predictions=None))
        del figures["predictions"]
        figures["gates"] = [gate.to_dict() for gate in self.gates]
        figures["falls"] = [asdict(group) for group in self.falls]
        baseline = self.baseline and self.baseline.to_dict()
        return {"schema": SCHEMA, **figures, "baseline": baseline, "passed": self.passed}
