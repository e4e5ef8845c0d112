"""The result that a repair returns. Accuracies and sparsities are fractions."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

import debias_cli.report.notebook  # noqa: F401 (it registers how Jupyter displays each result)
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.evaluation.tracking import flat_metrics
from debias_cli.report.naming import group_name
from debias_cli.report.record import RepairRecord
from debias_cli.report.verdict import RECOMMENDATIONS, Recommendation, verdict_on

SCHEMA = 1


def validation_entry(samples: int, held_out: bool, columns: Sequence[str] = ()) -> dict[str, Any]:
    groups = {"groups": "true" if columns else "inferred", "columns": list(columns)}
    return {"samples": samples, "held_out": held_out, **groups}


@dataclass(frozen=True, kw_only=True)
class Repair(RepairRecord):
    """The exported model, its figures, and the verdict on it. Jupyter displays it as HTML."""

    source: str | None
    """The checkpoint's path or hub name, or None if it was given as a module."""
    source_options: dict[str, Any]
    """The options with which `evaluate` opens the export, and the checkpoint as its baseline."""
    path: Path
    """The exported model's folder."""
    model: nn.Module = field(repr=False, compare=False)
    """The network with the exported weights, on the CPU and in eval mode."""
    report: Path | None = None
    """The path of the HTML report, if `prune` was asked to write one."""
    unseen_data: str | None = None
    """Data with a test split to evaluate on. None if every row trained or chose the model."""
    data_options: dict[str, Any] = field(default_factory=dict)
    """The options with which `evaluate` reads `unseen_data` and divides it into groups."""

    @property
    def verdict(self) -> str:
        """What the checkpoint relied on, what the repair changed, what that cost, whether it is
        proven, and what to do next. Each is a line of plain text."""
        return str(verdict_on(self))

    @property
    def recommendation(self) -> Recommendation:
        """Whether to "ship" the export, "check" it on unseen images, or "keep" the checkpoint."""
        return verdict_on(self).recommendation

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `debias run --json` prints."""
        return {
            "schema": SCHEMA,
            "recommendation": self.recommendation,
            "verdict": self.verdict,
            "selected": self.selected,
            "audit_verdict": self.audit_verdict,
            "by_group": [*map(asdict, self.by_group)],
            "warnings": self.warnings,
            "metrics": self.metrics(),
        }

    def metrics(self) -> dict[str, float]:
        """Return the figures as a flat dictionary, for `mlflow.log_metrics` or `wandb.log`.

        They are measured on the validation split, and the checkpoint's keys start with `baseline_`.
        Exactly one of `recommendation_ship`, `recommendation_check` and `recommendation_keep` is 1.
        """
        figures: dict[str, float | None] = {
            "accuracy drop": None if self.held_out else self.accuracy_drop
        }
        recommended = self.recommendation
        figures |= {f"recommendation {each}": each == recommended for each in RECOMMENDATIONS}
        for prefix, name in (("", self.selected), ("baseline ", ORIGINAL)):
            summary = self.candidates[name]
            own = vars(summary.validation) | {"sparsity": summary.sparsity}
            figures |= {prefix + key: value for key, value in own.items()}
        for change in self.classes:
            figures[f"class {change.label} accuracy"] = change.after
            figures[f"baseline class {change.label} accuracy"] = change.before
        for breakdown in self.by_group:
            for group in breakdown.groups:
                name = group_name(breakdown, group.label, group.value)
                key = f"{'estimated ' * breakdown.estimated}group {name} accuracy"
                figures.setdefault(key, group.after)
                figures.setdefault(f"baseline {key}", group.before)
        return flat_metrics(figures)
