"""What the public functions return. Accuracies and sparsities are fractions."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from debias_cli.evaluation.calibration import Calibration
from debias_cli.evaluation.costs import Deployed
from debias_cli.evaluation.findings import Change
from debias_cli.evaluation.harm import ClassChange
from debias_cli.evaluation.results import Difference, Evaluation
from debias_cli.evaluation.selection import ORIGINAL, CandidateSummary, outcomes
from debias_cli.evaluation.trade_off import Option

SCHEMA = 1


@dataclass(frozen=True)
class Split:
    name: str
    samples: int
    accuracy: float


@dataclass(frozen=True)
class Overview:
    """What was loaded, and how well the checkpoint does on it."""

    architecture: str
    classes: list[str]
    preprocessing: dict[str, Any] | None
    splits: list[Split]
    labels: list[str] = field(default_factory=list)
    """Those of a multi-label model. Its classes are each label's no and yes."""


@dataclass(frozen=True)
class Cluster:
    counts: dict[str, int]
    """Training rows by class, the commonest first."""
    dominant: str | None
    """The class with at least 90% of the rows. None makes the cluster neutral."""


@dataclass(frozen=True)
class Clustering:
    device: str
    """Where k-means ran."""
    clusters: list[Cluster]
    probe_layer: str
    samples: dict[str, int]
    probe_wrong: dict[str, int]
    """For each class, the training rows that are estimated to break the shortcut."""


@dataclass(frozen=True)
class TaskSetSize:
    samples: int
    hard_cases: int
    masked: bool = True
    """Whether the candidate has a mask to learn."""


@dataclass(frozen=True)
class Comparison:
    candidates: dict[str, CandidateSummary]
    """Those that are trained, and the checkpoint as "original"."""
    settings: dict[str, dict[str, Any]]
    unfinished: list[str]
    """Candidates that aren't trained yet, or are out of date."""
    validation_samples: int
    held_out: bool
    """Whether the validation rows came from the training rows, which flatters the checkpoint."""
    evaluations: dict[str, Evaluation]
    """Each candidate's figures on other data, where that was given."""

    def to_dict(self) -> dict[str, Any]:
        """The document that `debias compare --json` prints."""
        figures = {name: each.to_dict() for name, each in self.evaluations.items()}
        return {
            "schema": SCHEMA,
            "validation": validation_entry(self.validation_samples, self.held_out),
            "candidates": {
                name: asdict(each) | {"settings": self.settings[name], "test": figures.get(name)}
                for name, each in self.candidates.items()
            },
            "unfinished": self.unfinished,
        }


def validation_entry(samples: int, held_out: bool, columns: Sequence[str] = ()) -> dict[str, Any]:
    groups = {"groups": "true" if columns else "inferred", "columns": list(columns)}
    return {"samples": samples, "held_out": held_out, **groups}


@dataclass(frozen=True)
class Repair:
    selected: str
    """A candidate's name, or "original" where no repair beat the checkpoint."""
    candidates: dict[str, CandidateSummary]
    """The checkpoint is among them, as "original"."""
    guard: bool
    """Whether the checkpoint took part in the selection, and so could have been kept."""
    held_out: bool
    """Whether the validation rows came from the training rows, which flatters the checkpoint."""
    source: str | None
    """The checkpoint's path or hub name; None for a module."""
    source_options: dict[str, Any]
    """The options with which `evaluate` opens the export, and the checkpoint as its baseline."""
    path: Path
    """The exported model's folder."""
    model: nn.Module = field(repr=False, compare=False)
    """The network with the exported weights, on the CPU and in eval mode."""
    report: Path | None = None
    """The HTML report, where `prune` was to write one."""
    objections: dict[str, str] = field(default_factory=dict)
    """What speaks against a repair: "collapsed", "gives up a class", "too costly" or "no clear
    gain"."""
    select_group: list[str] = field(default_factory=list)
    """The columns of the true groups that the scores are over. Empty where they are inferred."""
    max_accuracy_drop: float | None = None
    shortcuts: list[Change] = field(default_factory=list)
    """What an audit finds in the checkpoint, and what the repair did to each."""
    given_up: dict[str, list[str]] = field(default_factory=dict)
    """By repair, the classes that keep under half of the checkpoint's accuracy."""
    classes: list[ClassChange] = field(default_factory=list)
    """Each class's accuracy, for the checkpoint and for the export as it loads from its file."""
    difference: Difference | None = None
    """The change in validation accuracy."""
    logit_gap: float | None = None
    """The largest difference between the logits of `model` and those of its file, on a batch."""
    warnings: list[str] = field(default_factory=list)
    """Of leaks, of classes and groups with no rows, and of what the file lacks."""
    calibration: dict[str, Calibration] = field(default_factory=dict)
    """On the validation rows, "before" and "after" the repair."""
    grown: list[Change] = field(default_factory=list)
    """What an audit finds in the export, and didn't in the checkpoint."""
    trade_off: list[Option] = field(default_factory=list)
    """What `export` gives under each of some bounds on the drop in accuracy."""
    deployed: list[Deployed] = field(default_factory=list)
    """The files in DIR/deploy, each after the checkpoint in the same form."""
    unseen_data: str | None = None
    """Data with a test split to evaluate on. None if every row trained or chose the model."""
    data_options: dict[str, Any] = field(default_factory=dict)
    """The options with which `evaluate` reads those."""

    @property
    def outcomes(self) -> dict[str, str]:
        """For each candidate, why it was or wasn't exported."""
        return outcomes(self.candidates, self.selected, self.objections, self.guard, self.held_out)

    @property
    def accuracy_drop(self) -> float:
        """How much less accurate than the checkpoint it is on the validation split.

        Where that is `held_out`, this is no measure of the repair's cost."""
        before, after = (self.candidates[name].validation for name in (ORIGINAL, self.selected))
        return before.accuracy - after.accuracy


@dataclass(frozen=True)
class ModelSummary:
    architecture: str
    library: str
    """timm, torchvision, transformers, or torch for the user's own code."""
    parameters: int
    dtypes: list[str]
    sparsity: float
    head: str
    feature_layer: str | None
    """The layer whose output is the embedding; None where that is the head's input."""
    probe_layer: str
    classes: list[str]
    preprocessing: dict[str, Any]
    multi_label: bool = False


@dataclass(frozen=True)
class Unreadable:
    path: str
    row: int | None
    """None for an image in a class folder."""
    reason: str


@dataclass(frozen=True)
class Copy:
    path: str
    split: str


@dataclass(frozen=True)
class DataSummary:
    images: str
    """The folder that paths start from."""
    counts: dict[str, dict[str, int]]
    """By split, then by class."""
    unreadable: list[Unreadable]
    duplicates: list[list[Copy]]
    """Sets of files with the same bytes."""
    sampled: int
    accuracy: float | None
    """On the sampled images; None where none could be read."""


@dataclass(frozen=True)
class Inspection:
    model: ModelSummary
    data: DataSummary | None

    def to_dict(self) -> dict[str, Any]:
        """The document that `debias inspect --json` prints."""
        return {"schema": SCHEMA, **asdict(self)}
