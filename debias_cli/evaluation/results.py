"""What an evaluation finds. Every figure is a fraction, or None if it can't be computed."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

import pandas as pd

from debias_cli.data.modality import Preview
from debias_cli.evaluation.display import Displayed
from debias_cli.evaluation.tracking import flat_metrics

SCHEMA = 1
TINY = 30
"""A group with fewer independent images than this has a very uncertain accuracy."""
Outcome = Literal["passed", "failed", "inconclusive"]


@dataclass(frozen=True)
class Difference:
    """The model's accuracy minus the baseline's, on the same images."""

    value: float
    interval: tuple[float, float]
    """A 95% interval for paired samples."""

    @property
    def is_fall(self) -> bool:
        """Whether the whole interval lies below zero."""
        return self.interval[1] < 0


@dataclass(frozen=True)
class Group:
    """A class, together with one value of each of some attributes."""

    label: str
    attributes: dict[str, str]
    samples: int
    accuracy: float | None
    """None for an empty group."""
    interval: tuple[float, float] | None
    """Wilson's 95% interval for the accuracy."""
    tiny: bool
    """Whether it has from 1 to 29 independent images. All images of one subject count as one."""
    train_samples: int | None
    """None if the data has no training rows with these attributes."""
    minority: bool
    """Whether no group of these attributes has fewer training rows."""
    difference: Difference | None

    @property
    def name(self) -> str:
        def shown(name: str, value: str) -> str:
            """Leave out the name of an attribute in words, since it only repeats the values."""
            is_repeated = value.endswith(f" {name}") or value in {*name.split(" or ")} - {name}
            return value if is_repeated else f"{name}={value}"

        return ", ".join([self.label, *(shown(*each) for each in self.attributes.items())])


@dataclass(frozen=True)
class AttributeFigures:
    """The figures over the groups of one column, or of several that are crossed."""

    columns: list[str]
    unknown: int
    """The number of rows whose cell is empty. They are in none of these groups."""
    worst_group_accuracy: float
    minority_group_accuracy: float | None
    """The accuracy on the group with the fewest training rows. Groups that tie are pooled."""
    unbiased_accuracy: float
    """The mean of the groups' accuracies."""
    unbiased_accuracy_gap: float
    """The plain accuracy minus the unbiased accuracy."""
    train_weighted_accuracy: float | None
    """The groups' accuracies, weighted by their shares of the training rows."""
    cluster_purity: float | None
    """The share of images that have their cluster's commonest value."""
    differences: dict[str, Difference] = field(default_factory=dict)
    """The change from the baseline in each of the accuracies above, under its field's name."""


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
    """One label of a multi-label model, on all images."""

    name: str
    threshold: float
    """The probability above which the answer is yes."""
    unbiased_auroc: dict[str, float | None]
    """By column, the AUROC if its values were equally common among positives and negatives."""
    groups: list[Rates]


@dataclass(frozen=True)
class Clusters:
    """The result of k-means on the model's embeddings of the images that were scored."""

    k: int
    class_purity: float
    """The share of images that have their cluster's commonest class."""


class Flip(NamedTuple):
    """An example before and after an edit, with its class and the model's answer afterwards."""

    before: Preview
    after: Preview
    label: str
    answer: str


@dataclass(frozen=True)
class FlipRate:
    """What happened when examples that the model gets right were edited to break one shortcut.

    Of the edits that fit the shortcut, and of their directions, it is the one that did most.
    """

    shortcut: str
    description: str
    samples: int
    """The number of independent examples that were edited."""
    flipped: float
    """The share of them that the model then gets wrong."""
    control: float
    """That share after a similar edit that doesn't break the shortcut."""
    interval: tuple[float, float]
    """A 95% interval for `flipped`."""
    rate: float
    """`flipped` less `control`, which is what --max-flip-rate gates."""
    rate_interval: tuple[float, float]
    baseline: float | None
    """The baseline's highest `rate` under the same edits, on the examples that it gets right."""
    is_swap: bool = False
    """Whether the edit swaps two words of a list. `flipped` is then the share of the texts whose
    answer changes, and there is no control."""
    pictures: list[Flip] = field(default_factory=list, repr=False, compare=False)
    """Some of the examples that flipped. They aren't part of the JSON."""


@dataclass(frozen=True)
class Gate:
    name: str
    threshold: float
    value: float | None
    """None if there are no rows to compute it from."""
    outcome: Outcome
    estimated: bool = False
    """Whether the value is over groups that an encoder gave."""
    group: str | None = None
    """The class, group, label or shortcut that did worst, for a gate that covers several."""
    reason: str | None = None
    """For an inconclusive gate, what is missing and about how many rows would settle it."""
    bound: float | None = None
    """For a passed gate, the worst value that the 95% intervals leave possible. With few rows, it
    can lie on the failing side of the threshold."""

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def to_dict(self) -> dict[str, Any]:
        """Return the gate as JSON has it, with the optional fields only where they apply."""
        absent = {"estimated": False, "group": None, "reason": None, "bound": None}
        fields = {key: v for key, v in asdict(self).items() if (key, v) not in absent.items()}
        return fields | {"passed": self.passed}


def gate_figures(gates: list[Gate]) -> dict[str, float | None]:
    """Return each gate's value, whether it passed, and whether all did. No gates give nothing."""
    figures: dict[str, float | None] = {}
    for gate in gates:
        figures[f"gate {gate.name} {'estimated ' * gate.estimated}value"] = gate.value
        figures[f"gate {gate.name} passed"] = gate.passed
    return figures | {"passed": all(gate.passed for gate in gates)} if gates else {}


@dataclass(frozen=True)
class Evaluation(Displayed):
    """A model's accuracy overall, by class and by group. Jupyter displays it as HTML."""

    split: str
    samples: int
    accuracy: float
    """The plain average over the images."""
    interval: tuple[float, float]
    difference: Difference | None
    worst_group_accuracy: float | None
    """The lowest accuracy of any true group, or None if no column of groups was named."""
    sparsity: float
    classes: list[Group]
    groups: list[Group]
    attributes: list[AttributeFigures]
    clusters: Clusters | None
    estimated_groups: list[Group]
    """The groups inferred by a run's probe or from words. Their figures are estimates."""
    estimated_worst_group_accuracy: float | None
    baseline: "Evaluation | None" = None
    gates: list[Gate] = field(default_factory=list)
    predictions: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    """A row for each image. It isn't part of the JSON."""
    worst_group_difference: Difference | None = None
    estimated_worst_group_difference: Difference | None = None
    warnings: list[str] = field(default_factory=list)
    """Warnings about images and subjects that are in two splits."""
    labels: list[Label] = field(default_factory=list)
    """The labels of a multi-label model. Its `classes` are each label's no and yes."""
    edits: list[FlipRate] = field(default_factory=list)
    """Under the gate max-flip-rate, the result for each shortcut that has an edit."""

    @property
    def falls(self) -> list[Group]:
        """The classes and true groups that are clearly worse off than under the baseline."""
        fallen = [g for g in (*self.classes, *self.groups) if g.difference and g.difference.is_fall]
        return sorted(fallen, key=lambda group: group.difference.value if group.difference else 0)

    @property
    def passed(self) -> bool:
        """Whether no gate failed, and none was inconclusive."""
        return all(gate.passed for gate in self.gates)

    def metrics(self) -> dict[str, float]:
        """Return the figures as a flat dictionary, for `mlflow.log_metrics` or `wandb.log`.

        A figure that couldn't be computed is left out. The baseline's keys start with `baseline_`.
        """
        figures = self._accuracies() | gate_figures(self.gates) | {"samples": self.samples}
        if self.baseline:
            figures |= {f"baseline {name}": v for name, v in self.baseline._accuracies().items()}
        for each in self.edits:
            figures[f"shortcut {each.shortcut} flip rate"] = each.rate
            figures[f"baseline shortcut {each.shortcut} flip rate"] = each.baseline
        changes = {
            "accuracy change": self.difference,
            "worst group change": self.worst_group_difference,
            "estimated worst group change": self.estimated_worst_group_difference,
        }
        return flat_metrics(figures | {name: c.value for name, c in changes.items() if c})

    def _accuracies(self) -> dict[str, float | None]:
        figures = {
            "accuracy": self.accuracy,
            "worst group accuracy": self.worst_group_accuracy,
            "estimated worst group accuracy": self.estimated_worst_group_accuracy,
            "sparsity": self.sparsity,
        }
        kinds = {
            "class": self.classes,
            "group": self.groups,
            "estimated group": self.estimated_groups,
        }
        for kind, groups in kinds.items():
            figures |= {f"{kind} {group.name} accuracy": group.accuracy for group in groups}
        for attribute in self.attributes:
            column = f"column {' by '.join(attribute.columns)}"
            figures[f"{column} worst group accuracy"] = attribute.worst_group_accuracy
            figures[f"{column} unbiased accuracy"] = attribute.unbiased_accuracy
        return figures | {f"label {label.name} auroc": label.auroc for label in self.labels}

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `debias evaluate --json` prints."""
        figures = asdict(replace(self, baseline=None, predictions=None))
        del figures["predictions"]
        for each in figures["edits"]:
            del each["pictures"]
        figures["gates"] = [gate.to_dict() for gate in self.gates]
        figures["falls"] = [asdict(group) for group in self.falls]
        baseline = self.baseline and self.baseline.to_dict()
        return {"schema": SCHEMA, **figures, "baseline": baseline, "passed": self.passed}
