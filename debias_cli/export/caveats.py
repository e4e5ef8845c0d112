"""Warnings about what was selected."""

import logging

from debias_cli.evaluation.selection import COLLAPSED, ORIGINAL, UNPROVEN, Selector
from debias_cli.results import Repair
from debias_cli.run.workspace import Workspace

log = logging.getLogger(__name__)


def warn(workspace: Workspace, repair: Repair, selector: Selector) -> None:
    for name, objection in repair.objections.items():
        if objection == COLLAPSED:
            log.warning(
                "%s has collapsed: it is nearer to guessing than to the checkpoint. %s",
                name,
                "Prune less, lower --beta, or raise --finetune-steps."
                if repair.candidates[name].masked
                else "Lower --finetune-lr, or the weight of its penalty.",
            )
    before, after = (repair.candidates[name].validation for name in (ORIGINAL, repair.selected))
    if not (repair.held_out or repair.guard) and after.estimated_score < before.estimated_score:
        log.warning(
            "%s has a lower estimated score than the checkpoint. It is exported because you "
            "named it; without --method, the better of the two is kept.",
            repair.selected,
        )
    _warn_of_doubt(workspace, repair, selector)


def _warn_of_doubt(workspace: Workspace, repair: Repair, selector: Selector) -> None:
    unproven = [name for name, objection in repair.objections.items() if objection == UNPROVEN]
    label, count = selector.validation.scarcest()
    few = (
        f"{f'only {count}' if count else 'none'} of the validation images of class "
        f"{workspace.classes[label]} seem to break the shortcut"
    )
    if repair.selected in unproven:
        log.warning(
            "The gain is unproven: %s. %s is exported since it shows no harm. Check it on true "
            "groups.",
            few,
            repair.selected,
        )
    elif repair.selected == ORIGINAL and unproven:
        scores = {name: each.validation.estimated_score for name, each in repair.candidates.items()}
        best = max(unproven, key=scores.__getitem__)
        anyway = f"check it on true groups: debias export {workspace.folder.quoted} --name {best}"
        if selector.can_miss_a_gain:
            log.warning(
                "A gain may have gone unseen: %s. Add more, or export a repair without that proof "
                "and %s",
                few,
                anyway,
            )
        elif scores[best] > scores[ORIGINAL]:
            log.warning(
                "%s scores higher than the checkpoint, but it costs accuracy, and could score so "
                "with no shortcut to repair. If you know of one, export it and %s",
                best,
                anyway,
            )
