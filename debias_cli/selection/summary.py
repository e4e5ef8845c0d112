"""A candidate's figures, and why it was or wasn't exported."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from debias_cli.selection.choice import ORIGINAL, UNPROVEN
from debias_cli.selection.score import Scores


@dataclass(frozen=True)
class CandidateSummary:
    """A model as it scores on the validation split, and the labels that it learned from."""

    method: str
    sparsity: float
    validation: Scores
    masked: bool = False
    """Whether a mask pruned it. Any other zeros are the checkpoint's own."""
    groups: list[str] = field(default_factory=list)
    """The columns of true groups that it learned from."""
    environment: str | None = None
    cross_validated: bool = False
    """Whether it learned from the validation rows, and so was scored fold by fold."""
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
    scores = {n: each.validation.estimated_score for n, each in scored.items() if n != ORIGINAL}
    if selected == ORIGINAL:
        return {n: objections.get(n, "exported: no sound repair") for n in scored}
    ahead = [n for n in scores if scores[n] > scores[selected]]
    found = {n: objections.get(n, "near tie" if n in ahead else "lower score") for n in scores}
    if selected in objections:
        why = "shows no harm" if objections[selected] == UNPROVEN else "named"
    elif any(name not in objections for name in ahead):
        why = "wins a near tie"
    else:
        why = "best sound repair" if len(scores) > 1 or guard or held_out else "named"
    below = scored[ORIGINAL].validation.estimated_score < scores[selected]
    own = "lower score" if below else "near tie" if guard else "not compared"
    own = "trained on these rows" if held_out else own
    return {ORIGINAL: own, **found, selected: f"exported: {why}"}
