"""The repair from start to finish. Every step is skipped if it is up to date."""

from contextlib import suppress
from dataclasses import replace

from debias_cli.base.errors import DebiasError
from debias_cli.export.repair import Repair
from debias_cli.recipe import candidates, usage
from debias_cli.recipe.audit import find_groups
from debias_cli.recipe.export import export, is_known
from debias_cli.recipe.request import REPAIR, Request, for_zero_shot
from debias_cli.recipe.store.workspace import Workspace


def repair(workspace: Workspace, request: Request) -> Repair:
    """Repair a checkpoint whose data is embedded and clustered. `api` has checked the inputs.

    By default one network is trained, `remix`, and only if there is a shortcut. Beside it stands
    `refit`, which is only pruned, as the gentlest model to fall back on.
    """
    # The audit finds the shortcuts, and marks each row as following them or breaking them.
    find_groups(workspace, request.settings, request.runtime)
    request = needed(workspace, request)
    # The task set draws those groups evenly, and the audit's edits make more of the rare ones.
    for name in request.methods:
        candidates.taskset(workspace, name, request)
    # A mask chooses the weights to prune, with the contrastive loss, while all of them are frozen.
    for name in filter(workspace.folder.is_masked, request.methods):
        candidates.mask(workspace, name, request)
    # The weights that are left are trained, and the head is moved to even out the groups.
    for name in request.methods:
        candidates.finetune(workspace, name, request)
    # The validation rows and edited copies of them judge the result, and may keep the checkpoint.
    # The choice is written in the checkpoint's own format, read back and measured.
    return export(workspace, request)


def needed(workspace: Workspace, request: Request) -> Request:
    """Leave out the default's `remix` if no shortcut was confirmed or named.

    For a zero-shot model the default is `head`, unless an option asks for more, as --sparsity does.
    """
    if request.is_optional and workspace.folder.model.is_zero_shot:
        methods = for_zero_shot(request.methods)
        with suppress(DebiasError):
            usage.check(methods, request.settings, workspace)
            return replace(request, methods=methods)
    if is_known(workspace, request.settings) or not request.is_optional:
        return request
    return replace(request, methods={n: m for n, m in request.methods.items() if n != REPAIR})
