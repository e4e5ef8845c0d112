"""The figures that describe a repair. Accuracies and sparsities are fractions."""

from dataclasses import dataclass, field

from debias_cli.auditing.findings import Change, EditCheck
from debias_cli.evaluation.calibration import Calibration
from debias_cli.evaluation.display import Displayed
from debias_cli.evaluation.harm import ClassChange
from debias_cli.evaluation.results import Difference
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.evaluation.selection.summary import CandidateSummary, outcomes
from debias_cli.evaluation.selection.trade_off import Option
from debias_cli.report.deployed import Deployed


@dataclass(frozen=True)
class GroupChange:
    """The accuracy on one class with one value of an attribute, before and after the repair."""

    label: str
    value: str
    training_samples: int | None
    samples: int
    """The number of images that were scored. If it is 0, the figures below are None."""
    tiny: bool
    """Whether it has from 1 to 29 independent images."""
    before: float | None
    after: float | None
    difference: Difference | None


@dataclass(frozen=True)
class Breakdown:
    """The groups that one attribute makes, each with its accuracy before and after the repair."""

    name: str
    source: str
    """Where the values come from: "words", "file", "column", or "clusters" of similar images."""
    values: list[str]
    estimated: bool
    """Whether a model gave the values, or the figures come from a sample of the images."""
    personal: bool
    """Whether the values are a model's guesses about people."""
    confirmed: bool
    """Whether the audit showed that the checkpoint relies on it."""
    targeted: bool
    """Whether the audit confirmed it or the user named it. If not, it is only a suspicion."""
    groups: list[GroupChange]
    """It has none if it is a list whose words only differ from each other."""


@dataclass(frozen=True, kw_only=True)
class RepairRecord(Displayed):
    selected: str
    """The exported candidate's name, or "original" if the checkpoint was kept."""
    candidates: dict[str, CandidateSummary]
    """A summary of each candidate, by name. The checkpoint is among them, as "original"."""
    guard: bool
    """Whether the checkpoint took part in the selection, and so could have been kept."""
    held_out: bool
    """Whether the validation rows came from the training rows, which flatters the checkpoint."""
    looks_seen: bool = False
    """Whether the checkpoint does so well on the validation rows that it may have learned them."""
    validation_samples: int
    scoring_groups: str
    """A phrase that describes the groups by which the candidates were scored."""
    audit_verdict: str | None = None
    """The audit's verdict on the checkpoint: "shortcut", "clear" or "inconclusive"."""
    by_group: list[Breakdown] = field(default_factory=list)
    """The validation accuracy by group, for each shortcut. The verdict is about the first."""
    objections: dict[str, str] = field(default_factory=dict)
    """What speaks against a repair: "collapsed", "gives up a class", "too costly", "grows a
    shortcut", "worse on edited examples" or "no clear gain"."""
    select_group: list[str] = field(default_factory=list)
    """The columns of the true groups that the scores use. Empty if the groups are inferred."""
    max_accuracy_drop: float | None = None
    shortcuts: list[Change] = field(default_factory=list)
    """The shortcuts that the audit found in the checkpoint, and what the repair did to each."""
    given_up: dict[str, list[str]] = field(default_factory=dict)
    """For each repair, the classes that keep under half of the checkpoint's accuracy."""
    classes: list[ClassChange] = field(default_factory=list)
    """Each class's accuracy, for the checkpoint and for the export as it loads from its file."""
    difference: Difference | None = None
    """The change in validation accuracy."""
    logit_gap: float | None = None
    """The largest difference between the logits of `model` and those of its file, on a batch."""
    prunable_share: float = 1.0
    """The share of the model's weights that are in convolution and linear layers. Sparsity is a
    share of those, since the others, such as embedding tables, are never pruned."""
    warnings: list[str] = field(default_factory=list)
    """Warnings about leaks, classes and groups with no rows, and what the exported file lacks."""
    calibration: dict[str, Calibration] = field(default_factory=dict)
    """The calibration on the validation rows, under the keys "before" and "after"."""
    grown: list[Change] = field(default_factory=list)
    """The shortcuts that an audit confirms in the export, and didn't find in the checkpoint."""
    trade_off: list[Option] = field(default_factory=list)
    """The model that `export` would give under each of several bounds on the drop in accuracy."""
    deployed: list[Deployed] = field(default_factory=list)
    """The costs of each file in DIR/deploy, listed after the checkpoint's in the same form."""
    shrinking: str = ""
    """If single weights were pruned, the options that would make a smaller and faster file."""
    edits: list[EditCheck] = field(default_factory=list)
    """The accuracy on validation rows that were edited to break a shortcut, before and after."""

    @property
    def outcomes(self) -> dict[str, str]:
        """For each candidate, why it was or wasn't exported."""
        return outcomes(self.candidates, self.selected, self.objections, self.guard, self.held_out)

    @property
    def accuracy_drop(self) -> float:
        """How much less accurate the export is than the checkpoint, on the validation split.

        If `held_out` is true, the checkpoint has seen those rows, so this isn't the repair's cost.
        """
        before, after = (self.candidates[name].validation for name in (ORIGINAL, self.selected))
        return before.accuracy - after.accuracy
