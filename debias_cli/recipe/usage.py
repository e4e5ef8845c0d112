"""Refusing options that can't work, or that would do nothing, before any training."""

from collections.abc import Collection, Mapping

from debias_cli.base.errors import DebiasError
from debias_cli.base.options.declaration import flag
from debias_cli.base.options.settings import (
    NAMED,
    Auditing,
    Deploying,
    Machine,
    Selecting,
    Settings,
)
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.recipe.store import upgrade
from debias_cli.recipe.store.folder import RunFolder
from debias_cli.recipe.store.workspace import Workspace
from debias_cli.training.methods.all_settings import SETTINGS
from debias_cli.training.methods.method import Method

MACHINE = ("seed", *Machine.declared)


def check(
    chosen: Mapping[str, Method],
    asked: Settings,
    workspace: Workspace | None = None,
    only: Collection[str] | None = None,
) -> None:
    """Refuse any option that affects none of the chosen candidates.

    Without a `workspace`, the run is a new one. `only` names the options of a stage after taskset.
    """
    options = asked.given
    given = {
        name: options[name] for name in SETTINGS if name in options and name in (only or SETTINGS)
    }
    used = {*MACHINE, *Selecting.declared, *Auditing.declared, *Deploying.declared}
    causes: dict[str, str] = {}
    if not workspace or given.get("k") == workspace.folder.entry("cluster").result.k:
        used.add("k")
    for name, method in chosen.items():
        earlier = workspace.config.options(name) if workspace else {}
        if workspace and only is not None:
            earlier |= workspace.folder.entry(f"{name}/taskset").design
        settings = method.settings(earlier | given)
        _check_labels(method, settings)
        used |= {*method.uses(settings)}
        causes |= method.ignored(settings)
    methods = {method.name: method for method in chosen.values()}
    for name, value in given.items():
        if name in used or value in (None, [], ()):
            continue
        idle = f"{flag(name)} has no effect on {' or '.join(methods)}"
        if name in causes:
            raise DebiasError(f"{idle} with {causes[name]}. Leave it out, or change that setting.")
        taken = [flag(other) for other in SETTINGS if other in used - {*MACHINE, "k"}]
        raise DebiasError(
            f"{idle}. Leave it out. The options that do have an effect are: {', '.join(taken)}."
        )


def check_repairable(checkpoint: Checkpoint, folder: RunFolder, multi_label: bool | None) -> None:
    """Refuse a checkpoint that can't be trained. `multi_label` is the user's option, if given."""
    if checkpoint.is_opaque:
        raise DebiasError(
            "An ONNX file can be audited and evaluated, but not trained. Give the PyTorch "
            "checkpoint that it was exported from."
        )
    if checkpoint.layers.joined:
        raise DebiasError(
            "--classes repeats a name, which joins outputs into one class. Such a model can be "
            "audited and evaluated, but not trained. Give each output its own name, and data that "
            "is labelled with those names."
        )
    in_doubt = checkpoint.model.multi_label != checkpoint.task.multi_label and multi_label is None
    if in_doubt and not upgrade.predates_multi_label(folder.record):
        raise DebiasError(
            "The checkpoint says that it is multi-label, but a repair would train it to predict "
            "one class for each example. Give --multi-label, or give --no-multi-label if it is "
            "really a single-label model, such as one trained with mixup."
        )


def _check_labels(method: Method, settings: Settings) -> None:
    if settings.group_source == NAMED and not settings.shortcut:
        raise DebiasError(
            f"--group-source {NAMED} needs a shortcut. Describe its values with --shortcut."
        )
    if settings.objective != "erm" and not (settings.environment or settings.group):
        raise DebiasError(
            f"--objective {settings.objective} compares environments or groups, but none were "
            "given. Name a column with --environment or --group."
        )
    if settings.group_source == "true" and not settings.group:
        raise DebiasError(
            f"{method.name} with --group-source true needs true groups. Name their column with "
            "--group."
        )
