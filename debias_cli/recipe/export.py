"""The export stage: choose a model, and write it with its report.json and its files to deploy."""

import json
import logging
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import TypeAdapter

from debias_cli.auditing.review.writing import as_toml
from debias_cli.auditing.verdict import judge
from debias_cli.base import files
from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.settings import Settings
from debias_cli.base.packing import fingerprint, packed
from debias_cli.data.manifest import TRAIN
from debias_cli.evaluation.columns import column_cells
from debias_cli.evaluation.selection.choice import ORIGINAL, Policy
from debias_cli.evaluation.selection.score import Validation
from debias_cli.export import caveats, deploy, describing, writing
from debias_cli.export.candidate import Candidate
from debias_cli.export.choosing import RULES, choice_among
from debias_cli.export.class_check import ClassCheck
from debias_cli.export.describing import Exported
from debias_cli.export.repair import SCHEMA, Repair
from debias_cli.recipe import audit, candidates
from debias_cli.recipe.request import HEAD, Request
from debias_cli.recipe.store import names, origin
from debias_cli.recipe.store.folder import Made, RunFolder, Step
from debias_cli.recipe.store.record import Result
from debias_cli.recipe.store.workspace import Workspace
from debias_cli.report.deployed import Deployed
from debias_cli.report.draft import repaired
from debias_cli.report.verdict import lacks_rare_group
from debias_cli.training.checkpointer import Checkpointer

log = logging.getLogger(__name__)


def export(workspace: Workspace, request: Request) -> Repair:
    folder, outputs, runtime = workspace.folder, workspace.outputs, request.runtime
    designs = (folder.entry(f"{name}/taskset").settings for name in request.methods)
    shortcuts = [*dict.fromkeys(each for design in designs for each in design.get("shortcut", []))]
    settings = request.settings.model_copy(update={"shortcut": shortcuts})
    given = {name: workspace.candidate(name) for name in (ORIGINAL, *request.methods)}
    policy = _policy(workspace, settings, request)
    columns = describing.true_columns(given.values(), policy.validation)
    warnings = caveats.of_data(outputs, columns)
    trained = [f"{name}/finetune" for name in request.methods]

    def make(checkpointer: Checkpointer) -> Made:
        trained_at = folder.entry(trained[0]).settings["batch_size"]
        check = ClassCheck(outputs, settings.given.get("batch_size", trained_at), runtime)
        audited = judge(audit.auditor(workspace, runtime), shortcuts)
        choice = choice_among(given, policy, audited, check, settings.allow_class_loss)
        found, selected = describing.described(choice, columns, warnings), choice.decision.selected
        summary = "" if selected == ORIGINAL else workspace.method(selected).summary
        files.remove(model := checkpointer.path / names.MODEL)
        with files.staged(model) as draft:
            draft.mkdir()
            found = writing.write(choice, found, summary, draft)
        report = files.as_json(found.report())
        stored = {names.REPAIR: packed(found), names.REPAIRED: as_toml(repaired(audited)).encode()}
        return Made({names.MODEL: model, names.REPORT: report, **stored})

    rules = {"candidates": [*request.methods], "is_default": request.is_default, "version": RULES}
    rules |= settings.model_dump(include={"max_accuracy_drop", "allow_class_loss", "select_group"})
    scored = policy.validation.groups.cells.tolist(), workspace.rows.subject_of_rows.tolist()
    inputs = fingerprint(folder.entry("groups").key, scored, warnings, _cells(workspace, columns))
    folder.step(Step("export", trained, rules, inputs), make, outdated=names.OF_EXPORT)
    exported = workspace.exported
    caveats.warn(exported.record)
    if request.is_default and not (policy.thorough or HEAD in request.methods):
        log.info(
            "The audit confirmed no shortcut, so nothing was fine-tuned. To train a repair anyway, "
            "run: debias prune %s --method remix",
            folder.quoted,
        )
    selected = given[exported.record.selected].at(exported.point)
    _deploy(workspace, selected, exported, policy.validation, request)
    return Repair(
        **vars(replace(exported.record, deployed=deployed(folder))),
        source=folder.model.path,
        source_options=origin.evaluation_options(folder.model),
        path=folder.file(names.MODEL),
        model=selected.classifier().network,
        unseen_data=describing.unseen_data(workspace.rows),
        data_options=_data_options(workspace, exported),
    )


def check_deployable(workspace: Workspace, settings: Settings) -> None:
    """Refuse, before any training, files to deploy that couldn't be made or put in place."""
    if asked := deploy.asked(settings.pattern, settings):
        workspace.folder.check_free(names.DEPLOYED, *(f"{names.DEPLOY}/{name}" for name in asked))
        deploy.check(workspace.checkpoint, workspace.rows, asked, settings.sparsity)


def deployed(folder: RunFolder) -> list[Deployed]:
    """Return what DIR/deploy holds, if it is whole and was made from the present export."""
    if not folder.is_done("deploy"):
        return []
    entries = json.loads(folder.read(names.DEPLOYED))["files"]
    return TypeAdapter(list[Deployed]).validate_python(entries)


def is_known(workspace: Workspace, settings: Settings) -> bool:
    """Return whether the audit has confirmed a shortcut, or the user has named or accepted one."""
    named = settings.select_group or settings.shortcut or workspace.review.accepted
    return bool(named or workspace.shortcuts)


def _policy(workspace: Workspace, settings: Settings, request: Request) -> Policy:
    """A tie goes to the most thorough repair if a shortcut is known, and else to the gentlest."""
    named = audit.named_groups(workspace, request.runtime, settings.shortcut)
    has_review = bool(workspace.review.accepted)
    validation = candidates.validation(workspace, settings, named, request.is_default)
    thorough, outputs = is_known(workspace, settings), workspace.outputs
    is_seen = workspace.folder.data.validation_is_seen
    return Policy(
        validation=validation,
        original=outputs.correct[validation.groups.rows],
        max_accuracy_drop=settings.max_accuracy_drop,
        is_default=request.is_default,
        thorough=thorough,
        is_reviewed=bool(has_review and named and named.where(workspace.rows.of(TRAIN)).can_teach),
        is_fair=not (is_seen or (thorough and caveats.looks_seen(outputs))),
    )


def _deploy(
    workspace: Workspace,
    selected: Candidate,
    exported: Exported,
    validation: Validation,
    request: Request,
) -> None:
    """Write the files that were asked for, in place of those of an earlier export.

    If one can't be made, the error is raised after the others are in place.
    """
    folder, asked = workspace.folder, deploy.asked(selected.pattern, request.settings)
    step, failures = Step("deploy", ["export"], {"files": asked}), list[DebiasError]()
    redo = folder.entry(step.name).result.is_partial
    old = names.DEPLOYED, *names.DEPLOY_FILES
    if folder.written & {*old} and (redo or not folder.is_current(step)):
        folder.discard(names.PAGE, *old)
    if not asked:
        return
    folder.check_free(names.DEPLOYED, *(f"{names.DEPLOY}/{name}" for name in asked))

    def make(_: object) -> Made:
        given = exported.record, validation, workspace.groups, Path(scratch), request.runtime
        made = deploy.deploy(selected, asked, *given)
        if not made.files:
            raise made.failures[0]
        failures.extend(made.failures)
        contents: dict[str, bytes | Path] = {f"{names.DEPLOY}/{p.name}": p for p in made.files}
        figures = {"schema": SCHEMA, "files": [*map(asdict, made.figures)]}
        contents[names.DEPLOYED] = files.as_json(figures)
        return Made(contents, Result(is_partial=bool(failures)))

    with TemporaryDirectory(prefix="debias-") as scratch:
        folder.step(step, make, outdated=[names.PAGE], redo=redo)
    if failures:
        kept = listed(each.name for each in deployed(folder) if each.name in asked)
        message = f"{failures[0]} These files were written to {folder.file(names.DEPLOY)}: {kept}."
        raise type(failures[0])(message) from failures[0]


def _cells(workspace: Workspace, columns: list[str]) -> list[list[str]]:
    """Return the cells of the columns by which the export's figures are broken down."""
    found = []
    for column in columns:
        with suppress(DebiasError):  # the training table may lack the column
            found.append(column_cells(workspace.rows, [column])[column].tolist())
    return found


def _data_options(workspace: Workspace, exported: Exported) -> dict[str, Any]:
    """Return the options with which `evaluate` reads other data, and finds its groups."""
    folder = workspace.folder
    options: dict[str, Any] = {**folder.data.options}
    options |= {"skip_unreadable": True} if folder.data.skipped else {}
    needs_edits = lacks_rare_group(exported.record) and folder.file(names.REPAIRED).exists()
    if needs_edits or workspace.review.accepted:
        options["review"] = str(folder.file(names.REPAIRED))
    elif exported.columns:
        return options | {"group": exported.columns}
    elif exported.shortcut:
        options["shortcut"] = exported.shortcut
    else:
        is_targeted = any(each.targeted for each in exported.record.by_group)
        return options | ({"run": str(folder.path)} if is_targeted else {})
    encoder, vocabulary = workspace.config.options().get("encoder"), folder.file(names.VOCABULARY)
    options |= {"encoder": encoder} if encoder else {}
    return options | ({"vocabulary": str(vocabulary)} if vocabulary.exists() else {})
