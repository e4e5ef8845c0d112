"""The export stage: select a candidate, and write its model folder."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from debias_cli.evaluation.selection import ORIGINAL
from debias_cli.export import caveats, writing
from debias_cli.options.settings import Settings
from debias_cli.results import Repair
from debias_cli.run import origin
from debias_cli.run.candidate import Candidate
from debias_cli.run.folder import FINETUNE_STAGE, MODEL, TASKSET_STAGE
from debias_cli.run.selector import selector_for
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Runtime
from debias_cli.stages.audit import audit, changes


def export(
    workspace: Workspace, names: list[str], auto: bool, options: Mapping[str, Any], runtime: Runtime
) -> Repair:
    """Under `auto` the checkpoint competes too, unless it has seen the validation rows."""
    folder = workspace.folder
    shortcuts = [folder.entry(TASKSET_STAGE, n).settings.get("shortcut", []) for n in names]
    options = {**options, "shortcut": list(dict.fromkeys(chain(*shortcuts)))}
    audited = audit(workspace, options, runtime, every_column=False)
    selector = selector_for(workspace, Settings.of(options), runtime)
    candidates = {name: Candidate(workspace, name) for name in (ORIGINAL, *names)}
    guard, validation = auto and not folder.data.held_out, selector.validation
    # Mixing helps on kinds of image that the validation split is too small to hold.
    mixed = [name for name in names if auto and candidates[name].settings().get("mix")]
    selected, objections = selector.select(
        {n: candidates[n].correct() for n in names}, guard, mixed
    )
    repair = Repair(
        selected,
        {name: candidate.summary(validation) for name, candidate in candidates.items()},
        guard,
        folder.data.held_out,
        folder.model.path,
        origin.evaluation_options(folder.model),
        folder.file(MODEL),
        workspace.checkpoint.classifier(candidates[selected].weights()).network,
        objections=objections,
        select_group=validation.groups.columns,
        max_accuracy_drop=selector.max_accuracy_drop,
        shortcuts=changes(audited, validation.groups.rows, candidates[selected].correct()),
    )
    caveats.warn(workspace, repair, selector)
    size = (
        options.get("batch_size") or folder.entry(FINETUNE_STAGE, names[0]).settings["batch_size"]
    )
    return writing.write(workspace, repair, validation, size, runtime)
