"""The result that a repair returns. Accuracies and sparsities are fractions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from debias_cli.auditing.findings import Change, EditCheck
from debias_cli.evaluation.calibration import Calibration
from debias_cli.evaluation.harm import ClassChange
from debias_cli.evaluation.results import Difference
from debias_cli.evaluation.tracking import flat_metrics
from debias_cli.report.deployed import Deployed
from debias_cli.selection.choice import ORIGINAL
from debias_cli.selection.summary import CandidateSummary, outcomes
from debias_cli.selection.trade_off import Option

SCHEMA = 1


def validation_entry(samples: int, held_out: bool, columns: Sequence[str] = ()) -> dict[str, Any]:
    groups = {"groups": "true" if columns else "inferred", "columns": list(columns)}
    return {"samples": samples, "held_out": held_out, **groups}


@dataclass(frozen=True)
class Repair:
    selected: str
    """The exported candidate's name, or "original" where no repair beat the checkpoint."""
    candidates: dict[str, CandidateSummary]
    """A summary of each candidate, by name. The checkpoint is among them, as "original"."""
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
    """The path of the HTML report, if `prune` was asked to write one."""
    objections: dict[str, str] = field(default_factory=dict)
    """What speaks against a repair: "collapsed", "gives up a class", "too costly", "grows a
    shortcut" or "no clear gain"."""
    select_group: list[str] = field(default_factory=list)
    """The columns of the true groups that the scores use. Empty if the groups are inferred."""
    max_accuracy_drop: float | None = None
    shortcuts: list[Change] = field(default_factory=list)
    """What an audit finds in the checkpoint, and what the repair did to each."""
    given_up: dict[str, list[str]] = field(default_factory=dict)
    """For each repair, the classes that keep under half of the checkpoint's accuracy."""
    classes: list[ClassChange] = field(default_factory=list)
    """Each class's accuracy, for the checkpoint and for the export as it loads from its file."""
    difference: Difference | None = None
    """The change in validation accuracy."""
    logit_gap: float | None = None
    """The largest difference between the logits of `model` and those of its file, on a batch."""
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
    unseen_data: str | None = None
    """Data with a test split to evaluate on. None if every row trained or chose the model."""
    data_options: dict[str, Any] = field(default_factory=dict)
    """The options with which `evaluate` reads `unseen_data`."""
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

    def metrics(self) -> dict[str, float]:
        """Return the figures as a flat dictionary, for `mlflow.log_metrics` or `wandb.log`.

        They are measured on the validation split. The checkpoint's keys start with `baseline_`.
        """
        figures: dict[str, float | None] = {"accuracy drop": self.accuracy_drop}
        for prefix, name in (("", self.selected), ("baseline ", ORIGINAL)):
            summary = self.candidates[name]
            own = vars(summary.validation) | {"sparsity": summary.sparsity}
            figures |= {prefix + key: value for key, value in own.items()}
        for change in self.classes:
            figures[f"class {change.label} accuracy"] = change.after
            figures[f"baseline class {change.label} accuracy"] = change.before
        return flat_metrics(figures)
