"""Evidence that stands in the way of "clear" and of a pass, although it confirms no shortcut."""

from collections.abc import Sequence

from debias_cli.auditing.evidence import Outcomes
from debias_cli.auditing.ranking import Lead
from debias_cli.base.task import Task
from debias_cli.evaluation.sufficiency import SLACK
from debias_cli.models.inputs.class_order import is_near_chance

GIVE_UNSEEN = (
    "Give a few hundred that the model wasn't trained on, with --val. If it wasn't trained on any "
    "of DATA, say so with --unseen."
)


def of_gaps(leads: Sequence[Lead], limit: float, searched: int) -> str | None:
    """Return a reason if any lead has a gap above `limit` that is beyond chance, or else None.

    Chance is allowed for among the `searched` attributes. Each of the user's suspicions stands
    alone, so that naming another can't hide it.
    """
    for lead in leads:
        gap = lead.proven_gap(1 if lead.is_suspected else max(1, searched))
        if gap > limit + SLACK:
            return (
                f"The model's accuracy differs by {100 * gap:.0f} points with "
                f"{lead.evidence.attribute.title}, but the data can't tell whether that is a "
                "shortcut or the class's own evidence."
            )
    return None


def of_encoder(missing: str | None) -> str | None:
    """Return a reason if the default encoder was wanted and is `missing`, or else None."""
    return missing and (
        f"No attribute was checked in words. {missing} Make the encoder available, or give "
        "--encoder none to judge without it."
    )


def of_model(outcomes: Outcomes, task: Task) -> str | None:
    """Return a reason if the model is near chance, or else None.

    A model that only guesses has no gaps, whatever it would rely on if it were loaded correctly.
    """
    labels, correct = outcomes.labels, outcomes.correct
    if not is_near_chance(labels, correct, task.choices(labels)):
        return None
    return (
        f"The model gets {correct.mean():.1%} right, which is near chance, so no number of rows "
        "could show a gap. Check its weights and its preprocessing."
    )


def of_untested(leads: Sequence[Lead]) -> str | None:
    """Return a reason if some list of words couldn't be inserted into any texts, or else None."""
    for attribute in (each.evidence.attribute for each in leads if not each.trial):
        if attribute.is_exact and attribute.words is not None and not attribute.is_topical:
            return f"The model gets too few texts right to test {attribute.title} in them."
    return None
