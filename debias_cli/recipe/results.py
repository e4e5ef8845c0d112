"""What the public functions return. Accuracies and sparsities are fractions."""

from dataclasses import asdict, dataclass, field
from typing import Any

from debias_cli.evaluation.results import Evaluation
from debias_cli.evaluation.selection.summary import CandidateSummary
from debias_cli.export.repair import SCHEMA, validation_entry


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
    """The labels of a multi-label model, whose classes are each label's no and yes."""


@dataclass(frozen=True)
class Cluster:
    counts: dict[str, int]
    """Training rows by class, the commonest first."""
    dominant: str | None
    """The class that has at least 90% of the cluster's rows, or None if no class does."""


@dataclass(frozen=True)
class Clustering:
    device: str
    """The device on which k-means ran."""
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
    """The trained candidates, and the checkpoint as "original"."""
    settings: dict[str, dict[str, Any]]
    unfinished: list[str]
    """Candidates that aren't trained yet, or are out of date."""
    validation_samples: int
    held_out: bool
    """Whether the validation rows came from the training rows, which favours the checkpoint."""
    evaluations: dict[str, Evaluation]
    """Each candidate's figures on other data, where that was given."""

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `debias compare --json` prints."""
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
    """The image's row in its table, or None for an image in a class folder."""
    reason: str


@dataclass(frozen=True)
class Copy:
    path: str
    split: str


@dataclass(frozen=True)
class DataSummary:
    images: str
    """The folder that the images' paths are relative to."""
    counts: dict[str, dict[str, int]]
    """The number of rows by split, and then by class."""
    unreadable: list[Unreadable]
    duplicates: list[list[Copy]]
    """Sets of files with the same bytes."""
    sampled: int
    accuracy: float | None
    """The accuracy on the sampled images, or None if none could be read."""


@dataclass(frozen=True)
class Inspection:
    model: ModelSummary
    data: DataSummary | None

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `debias inspect --json` prints."""
        return {"schema": SCHEMA, **asdict(self)}
