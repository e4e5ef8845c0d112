"""A candidate's figures, and why it was or wasn't exported."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.evaluation.selection.score import Scores

TIED = "not clearly better"


@dataclass(frozen=True)
class CandidateSummary:
    """A model's figures on the validation split, and the labels that it learned from."""

    method: str
    sparsity: float
    validation: Scores
    masked: bool = False
    """Whether a mask pruned it. Any other zeros are the checkpoint's own."""
    groups: list[str] = field(default_factory=list)
    """The columns of true groups that it learned from."""
    environment: str | None = None
    cross_validated: bool = False
    """Whether it learned from the validation rows, so that its figures are cross-validated."""
    steered_by: list[str] = field(default_factory=list)
    """The columns of true groups on the validation rows that steered its training."""

    @property
    def labels(self) -> str:
        """A phrase for the labels that it used beyond the classes, or "" if it used none."""
        used = {"groups": " × ".join(self.groups), "environments": self.environment}
        used["validation groups"] = " × ".join(self.steered_by)
        return ", ".join(f"{kind} ({columns})" for kind, columns in used.items() if columns)


def outcomes(
    scored: Mapping[str, CandidateSummary],
    selected: str,
    objections: Mapping[str, str],
    guard: bool,
    held_out: bool,
) -> dict[str, str]:
    """Return a few words for each model that say why it was or wasn't exported."""
    scores = {name: each.validation.estimated_score for name, each in scored.items()}
    found = {
        name: TIED if score >= scores[selected] else "lower score" for name, score in scores.items()
    }
    if held_out or not guard:
        found[ORIGINAL] = "may have seen these examples" if held_out else "not a candidate"
    found |= objections
    if selected == ORIGINAL:
        return found | {ORIGINAL: "exported: no repair was good enough"}
    despite = f" ({objections[selected]})" if selected in objections else ""
    return found | {selected: f"exported{despite}"}
