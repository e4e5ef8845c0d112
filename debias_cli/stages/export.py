"""The export stage: select a candidate, and write its model folder."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from os.path import realpath
from pathlib import Path
from typing import Any

import numpy as np

from debias_cli.auditing.groups import find_groups
from debias_cli.auditing.search import changes, findings, grown
from debias_cli.base.errors import DebiasError
from debias_cli.base.runtime import Runtime
from debias_cli.data.listing import Source
from debias_cli.data.manifest import TEST, VAL
from debias_cli.export import caveats, deploy, writing
from debias_cli.export.class_check import ClassCheck
from debias_cli.export.repair import Repair
from debias_cli.export.verification import GivesUpError
from debias_cli.options.settings import Settings
from debias_cli.selection.choice import ORIGINAL
from debias_cli.selection.trade_off import trade_off
from debias_cli.stages.selector import selector_for
from debias_cli.store import origin
from debias_cli.store.candidate import Candidate
from debias_cli.store.folder import FINETUNE_STAGE, MODEL, TASKSET_STAGE
from debias_cli.store.workspace import Workspace


def export(
    workspace: Workspace, names: list[str], auto: bool, options: Mapping[str, Any], runtime: Runtime
) -> Repair:
    """Under `auto` the checkpoint competes too, unless it has seen the validation rows."""
    folder = workspace.folder
    shortcuts = [folder.entry(TASKSET_STAGE, n).settings.get("shortcut", []) for n in names]
    options = {**options, "shortcut": list(dict.fromkeys(chain(*shortcuts)))}
    encoding = find_groups(workspace, options, runtime)
    audited = findings(encoding, options["shortcut"], every_column=False)
    selector = selector_for(workspace, Settings.of(options), runtime, by_class=auto)
    guard, validation = auto and not folder.data.held_out, selector.validation
    gentlest_first = sorted(names, key=lambda name: Candidate(workspace, name).thoroughness())
    points = {name: Candidate(workspace, name).points() for name in gentlest_first}
    candidates = {ORIGINAL: Candidate(workspace)}
    candidates |= {name: Candidate(workspace, name, selector.point(points[name])) for name in names}
    size = (
        options.get("batch_size") or folder.entry(FINETUNE_STAGE, names[0]).settings["batch_size"]
    )
    check = ClassCheck(workspace, size, runtime)
    correct = {name: candidates[name].correct() for name in names}
    lost = {n: check.given_up(check.extended(correct[n], candidates[n].classifier)) for n in names}
    columns = _true_columns([candidates[name] for name in names], validation.groups.columns)
    reading: dict[str, Any] = {**folder.data.options}
    reading |= {"skip_unreadable": True} if folder.data.skipped else {}
    unseen = _unseen_data(workspace)
    while True:
        barred = [n for n in names if len(lost[n]) and not Settings.of(options).allow_class_loss]
        selected, objections, _ = selector.select(points, auto, guard, barred)
        rows, right = validation.groups.rows, candidates[selected].correct()
        repair = Repair(
            selected,
            {name: candidate.summary(validation) for name, candidate in candidates.items()},
            guard,
            folder.data.held_out,
            folder.model.path,
            origin.evaluation_options(folder.model),
            folder.file(MODEL),
            candidates[selected].classifier().network,
            objections=objections,
            select_group=validation.groups.columns,
            max_accuracy_drop=selector.max_accuracy_drop,
            shortcuts=changes(audited, rows, selector.original, right),
            grown=grown(audited, rows, right, workspace.classes),
            trade_off=[]
            if folder.data.held_out
            else trade_off(selector, points, auto, guard, barred),
            given_up={n: [workspace.classes[i] for i in lost[n]] for n in names if len(lost[n])},
            warnings=caveats.of_data(workspace, columns),
            unseen_data=unseen,
            data_options=reading | ({"group": columns} if columns else {}),
        )
        try:
            repair = writing.write(check, candidates[selected], repair, validation)
            break
        except GivesUpError as error:  # so it is judged again, by its file
            lost[selected] = np.union1d(lost[selected], error.labels)
    caveats.warn(workspace, repair, selector, auto)
    deployed = deploy.deploy(
        candidates[selected], repair, validation, Settings.of(options), runtime
    )
    return replace(repair, deployed=deployed)


def _true_columns(candidates: list[Candidate], selecting: list[str]) -> list[str]:
    summaries = [candidate.summary() for candidate in candidates]
    return list(dict.fromkeys(chain(selecting, *(s.groups + s.steered_by for s in summaries))))


def _unseen_data(workspace: Workspace) -> str | None:
    """Return DATA or --val, if it has a test split that took no part in choosing the model."""
    data = workspace.folder.data
    if data.path is None:
        return None
    with suppress(DebiasError):  # the tables may have gone
        paths = workspace.samples["path"].iloc[workspace.rows(VAL)]
        chose = {realpath(workspace.source.root / path) for path in paths}
        for place in filter(None, (data.path, data.val)):
            source = (
                Source.open(Path(place), workspace.load_options) if data.val else workspace.source
            )
            tested = (path for rows in source.unchecked(TEST) for path in rows["path"])
            files = {realpath(source.root / path) for path in tested}
            if files and files.isdisjoint(chose):
                return place
    return None
