"""Scoring a model, alone or against a baseline."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from debias_cli.auditing import flips
from debias_cli.auditing.clustering import find_conflicting
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.keywords import InputOptions
from debias_cli.base.runtime import Progress, Runtime, random_stream, working
from debias_cli.base.spelling import bare
from debias_cli.data.digests import independent_units
from debias_cli.data.groups.clusters import default_k
from debias_cli.data.groups.kmeans import kmeans
from debias_cli.data.manifest import Manifest
from debias_cli.data.screening import naming_all_unreadable
from debias_cli.evaluation import bootstrap, metrics, per_label, sanity
from debias_cli.evaluation import gates as gating
from debias_cli.evaluation.grouping import Grouping, Labelled, group_by
from debias_cli.evaluation.per_label import Thresholds
from debias_cli.evaluation.results import Clusters, Evaluation, Label
from debias_cli.evaluation.scored_rows import Attributes, ScoredRows, ScoringRequest
from debias_cli.evaluation.sufficiency import Scored
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.inference import InferenceLoop
from debias_cli.models.inputs import checks
from debias_cli.models.inputs.opening import (
    DataSource,
    ModelSource,
    PathSource,
    as_path,
    open_checkpoint,
    open_compared,
)
from debias_cli.recipe.scored_shortcuts import ScoredShortcuts, review_of, with_columns
from debias_cli.recipe.store.folder import RunFolder
from debias_cli.recipe.store.names import MODEL, RECORD, REPAIRED
from debias_cli.recipe.store.seen import digests_seen, run_folder_of
from debias_cli.recipe.store.workspace import Workspace
from debias_cli.training.methods.all_settings import separate

log = logging.getLogger(__name__)

MOST_CLUSTERED = 20_000
SHORTCUT = "shortcut"


class _Predictions(NamedTuple):
    """One model's predictions on the rows."""

    names: np.ndarray
    """The name of each row's predicted class."""
    confidence: np.ndarray
    correct: np.ndarray
    sparsity: float
    sample: np.ndarray
    """The rows that were clustered."""
    clusters: np.ndarray | None
    k: int
    labels: list[Label]
    scores: np.ndarray
    """For a multi-label model, each row's logit for the answer yes."""
    suspicion: checks.Misreading | None


class _Groupings(NamedTuple):
    classes: Grouping
    true: list[Grouping]
    inferred: list[Grouping]


@working()
def evaluate(
    model: ModelSource,
    data: DataSource,
    *,
    groups: Attributes = (),
    cross: bool = False,
    baseline: ModelSource | None = None,
    split: str | None = None,
    run: PathSource | None = None,
    gates: Mapping[str, float] | None = None,
    thresholds: Thresholds = None,
    progress: Progress | None = None,
    **options: Unpack[InputOptions],
) -> Evaluation:
    """Measure a model's accuracy over all rows, by class, and by class and attribute value.

    Args:
        model: A model folder, a checkpoint file, a hub name, a run folder, or a module.
        data: A table, a folder of class folders, or a Dataset of (input, label) pairs.
        groups: A table's attribute columns, or a mapping from an attribute's name to its value
            for each row scored.
        cross: Whether to group by all the attributes together, rather than by each in turn.
        baseline: Another model to score on the same rows.
        split: "train", "val", "test" or "all". By default the test split, or all rows where the
            data has no splits.
        run: A run folder from which to infer groups, if no `groups` are given.
        gates: Thresholds by their options' names, such as {"min-worst-group": 0.7}. A gate
            that fails or is inconclusive raises no error: check `Evaluation.passed`.
        thresholds: For a multi-label model, the probability above which an answer is yes. Give
            one number, or a mapping from label to number. The default is 0.5.
        progress: Called with a task's name, the units done and their total.
        options: How to read the data and both models, such as `image_size`. With `shortcut`,
            groups are estimated from a description in words, and with `review` from the
            shortcuts that a review file accepts. The gate "max-flip-rate" edits the scored rows to
            break each of those, or else each that the model's own run repaired.

    Raises:
        DebiasError: The usage or the input is bad, or a gated model seems to be loaded wrongly.
    """
    load_options, settings = separate(options)
    if "max_accuracy_drop" in settings.given:
        raise DebiasError(
            "In evaluate, max_accuracy_drop is a gate. Pass it in the `gates` mapping."
        )
    runtime = Runtime.of(settings, progress)
    groups, gates = (
        groups or settings.group,
        {n.replace("_", "-"): v for n, v in (gates or {}).items()},
    )
    home = as_path(run) or run_folder_of(as_path(model))
    if run_folder_of(as_path(model)):  # a config file's --unseen is of the checkpoint, not of this
        load_options = load_options.model_copy(update={"unseen": False})
    is_named = groups or settings.shortcut or settings.review
    if gating.FLIP_RATE in gates and home and (home / REPAIRED).is_file() and not is_named:
        settings = settings.model_copy(update={"review": str(home / REPAIRED)})
    review = review_of(settings)
    groups, shortcuts = with_columns(groups, review), bool(settings.shortcut or review.accepted)
    limits = gating.checked(gates, bool(groups or shortcuts), baseline is not None)
    if (folder := as_path(model)) and (folder / RECORD).is_file():
        model, run = folder / MODEL, run or folder
        load_options = RunFolder.open(folder).data.scaled(load_options)
    elif run is not None and settings.shortcut:
        raise DebiasError("--run and --shortcut both infer groups. Give only one of them.")
    elif run is not None and groups and not settings.review:
        raise DebiasError(
            "--run infers groups, and --group reads true groups from a column. Give only one of "
            "them."
        )
    request = ScoringRequest(data, groups, cross, split, load_options, settings, thresholds)
    workspace = (
        Workspace(RunFolder.open(path))
        if (path := as_path(run)) and not (groups or shortcuts)
        else None
    )
    other: Checkpoint | None = None
    if baseline is None:
        checkpoint = open_checkpoint(model, data, load_options, runtime.progress)
    else:
        checkpoint, other = open_compared(model, baseline, data, load_options, runtime.progress)
    if not checkpoint.task.multi_label and (thresholds or limits.keys() & gating.OF_LABELS):
        raise DebiasError(
            "--threshold, --min-auroc and --max-auroc-drop apply only to a multi-label model. "
            "Give --multi-label, or leave them out."
        )
    rows = ScoredRows.read(request, checkpoint, runtime.progress)
    checkpoint, other = sanity.settled(checkpoint, other, rows, runtime)
    rows = replace(rows, seen=digests_seen(as_path(model), as_path(run)))
    is_gated = gating.rest_on_answers(limits)
    trained_on = Workspace(RunFolder.open(home)).rows if home and (shortcuts or groups) else None
    named = ScoredShortcuts(rows, *rows.for_model(checkpoint), runtime, trained_on)
    result, scored = measure(checkpoint, other, rows, runtime, workspace, "", is_gated, named)
    judged = gating.judge(result, limits, scored)
    if gating.FLIP_RATE in limits:
        with naming_all_unreadable(rows.listing, checkpoint.modality, runtime.progress):
            tested = named.flip_tests(other, scored)
        result = replace(result, edits=[each.worst for each in tested if each.worst])
        judged.append(flips.judge(tested, limits[gating.FLIP_RATE]))
    return replace(result, gates=judged)


def measure(
    model: Checkpoint,
    baseline: Checkpoint | None,
    rows: ScoredRows,
    runtime: Runtime,
    run: Workspace | None = None,
    title: str = "",
    is_gated: bool = False,
    named: ScoredShortcuts | None = None,
) -> tuple[Evaluation, Scored]:
    """Score the model and any baseline on the same groups. Gates are judged from the `Scored`.

    Each model keeps its own preprocessing and order of classes.
    """
    request = rows.request
    named = named or ScoredShortcuts(rows, *rows.for_model(model), runtime)
    model, manifest = named.checkpoint, named.manifest
    fitted = {"model": (model, manifest)}
    fitted |= {"baseline": rows.for_model(baseline)} if baseline else {}
    subjects = manifest.subject_of_rows()
    units = independent_units(subjects, manifest.digests)
    scored = Labelled(manifest.labels, manifest.attributes, units)
    train = rows.training(model)
    columns = list(manifest.attributes)
    sets = [columns] if request.cross and columns else [[name] for name in columns]
    classes, *true = (group_by(names, scored, train, model.classes) for names in [[], *sets])
    with naming_all_unreadable(rows.listing, model.modality, runtime.progress):
        model.modality.summarise(manifest)
        inferred: dict[str, np.ndarray] = {}
        if run:
            run.folder.require("cluster")
            conflicting = find_conflicting(run.checkpoint, run.outputs, rows, runtime)
            inferred[SHORTCUT] = np.where(conflicting, "broken", "followed").astype(object)
        elif named.estimated:
            if not rows.shortcuts:
                rows.shortcuts.update(named.values())
            inferred = rows.shortcuts
        sets = [list(inferred)] if request.cross and inferred else [[name] for name in inferred]
        estimated = [
            group_by(names, scored._replace(attributes=inferred), None, model.classes)
            for names in sets
        ]
        groupings, count = _Groupings(classes, true, estimated), len(manifest.by_image())
        outputs = {
            role: _predict(*pair, groupings, request, runtime, title or role)
            for role, pair in fitted.items()
        }
    for role, output in outputs.items():
        _check_loading(fitted[role][0], output, groupings, rows, runtime, title or role, is_gated)
    before = outputs.get("baseline")
    unseen = rows.unseen(model, manifest)
    result = replace(
        _figures(
            rows.split, count, groupings, outputs["model"], before.correct if before else None
        ),
        baseline=_figures(rows.split, count, groupings, before, None) if before else None,
        warnings=[*rows.warnings, *_of_seen(unseen, rows)],
        predictions=_table(
            manifest, model, outputs, inferred if run else {}
        ),  # values guessed from words are left out of the predictions
    )
    in_words = [] if run else estimated
    # Crossing drops the rows that are blank in any column, so each column is also gated alone.
    crossed = columns if len(true) < len(columns) else []
    alone = [group_by([name], scored, train, model.classes) for name in crossed]
    answers = pd.DataFrame({"input": manifest.digests, "label": manifest.labels})
    return result, Scored(
        classes=classes,
        groupings=[*true, *alone, *in_words],
        estimates=in_words,
        correct=outputs["model"].correct,
        baseline_correct=before.correct if before else None,
        scores=outputs["model"].scores,
        baseline_scores=before.scores if before else None,
        outputs=_gated_outputs(model, manifest, request),
        unseen=unseen,
        distinct=~answers.duplicated().to_numpy(),
        counted_in="subjects" if subjects.max() + 1 < count else "examples",
    )


def _of_seen(unseen: np.ndarray, rows: ScoredRows) -> list[str]:
    """Log and return a warning about seen rows, unless the leaks between splits have one."""
    if unseen.all() or rows.warnings:
        return []
    warning = (
        f"{(~unseen).sum():,} of the {len(unseen):,} scored rows trained or chose the model, which "
        "makes the scores too optimistic. Score examples that it has never seen."
    )
    log.warning("%s", warning)
    return [warning]


def _check_loading(
    checkpoint: Checkpoint,
    output: _Predictions,
    by: _Groupings,
    rows: ScoredRows,
    runtime: Runtime,
    role: str,
    is_gated: bool,
) -> None:
    """Warn if the model seems to be loaded wrongly.

    If there are gates, a clear case is an error, because it would make their results meaningless.
    """
    if not output.suspicion:
        return
    choices = checkpoint.task.choices(by.classes.groups)
    knows = sanity.knows_every_class([*by.true, *by.inferred], output.correct, choices)
    if found := sanity.confirm(output.suspicion, checkpoint, rows, knows, runtime, role):
        if is_gated and found.is_clear:
            raise found.error()
        log.warning("%s", found.message)


def _gated_outputs(
    model: Checkpoint, manifest: Manifest, request: ScoringRequest
) -> dict[int, str]:
    """Return a multi-label model's outputs by index: all, unless --label-column names some."""
    if not model.task.multi_label:
        return {}
    named = {bare(name) for name in (request.load_options.label_column or "").split(",")}
    chosen = {place for place, name in enumerate(model.outputs) if bare(name) in named}
    chosen |= (
        {*np.unique(manifest.labels // 2).tolist()} if chosen else {*range(len(model.outputs))}
    )
    return {place: model.outputs[place] for place in sorted(chosen)}


def _predict(
    checkpoint: Checkpoint,
    manifest: Manifest,
    by: _Groupings,
    request: ScoringRequest,
    runtime: Runtime,
    role: str,
) -> _Predictions:
    classifier, rows, labels = checkpoint.classifier(), np.arange(len(manifest)), manifest.labels
    settings, task = request.settings, checkpoint.task
    sample = np.sort(random_stream(settings.seed, "purity").permutation(rows)[:MOST_CLUSTERED])
    k = settings.k or default_k(len(np.unique(labels)), len(sample))
    thresholds = per_label.thresholds_for(request.thresholds, checkpoint.outputs)
    kept, done, parts, sampled = np.isin(rows, sample), 0, [], []
    order = manifest.modality.in_batching_order(manifest, rows)
    scoring = InferenceLoop.over(order, settings.batch_size, f"Scoring the {role}")
    for batch in scoring.outputs(classifier, manifest, runtime):
        logits = batch.logits.numpy()
        own = order[done : (done := done + len(logits))]
        decisive, scores = logits, np.empty((len(own), 0))
        if task.multi_label:
            decisive = per_label.at_thresholds(logits, thresholds)
            scores = per_label.scores_of(logits, labels[own])
            sampled.append(logits[kept[own]])
        predicted = task.predict(decisive, labels[own])
        embeddings = batch.embeddings.numpy()[kept[own]]
        parts.append((predicted, task.probability(logits, predicted), embeddings, scores))
    predicted, confidence, embeddings, scores = map(np.concatenate, zip(*parts, strict=True))
    back, sample_back = np.argsort(order), np.argsort(order[kept[order]])
    predicted, confidence, scores = predicted[back], confidence[back], scores[back]
    embeddings, clusters, figures = embeddings[sample_back], None, []
    if task.multi_label:
        groupings = [*((each, False) for each in by.true), *((each, True) for each in by.inferred)]
        figures = per_label.by_label(
            labels, predicted, scores, checkpoint.outputs, thresholds, groupings
        )
        suspicion = checks.misread_labels(
            labels[sample], np.concatenate(sampled)[sample_back], checkpoint.outputs, role
        )
    else:
        suspicion = checks.misread_classes(labels, predicted, checkpoint.classes_by_output, role)
        if len(sample) > k and not checkpoint.is_opaque:
            clusters = kmeans(embeddings, k, settings.seed).nearest(embeddings)
    names, correct = np.array(checkpoint.classes, dtype=object)[predicted], predicted == labels
    return _Predictions(
        names,
        confidence,
        correct,
        classifier.sparsity(),
        sample,
        clusters,
        k,
        figures,
        scores,
        suspicion,
    )


def _figures(
    split: str, images: int, by: _Groupings, outputs: _Predictions, baseline: np.ndarray | None
) -> Evaluation:
    def purity(values: np.ndarray) -> float | None:
        return (
            None
            if outputs.clusters is None
            else metrics.purity(outputs.clusters, values[outputs.sample])
        )

    correct, worst_change, estimated_change = outputs.correct, None, None
    whole = metrics.overall(correct, baseline, by.classes.subjects)
    assert whole.interval, "some rows were scored"
    attributes = [metrics.summarise(each, correct, purity(each.values)) for each in by.true]
    if baseline is not None:
        changes, worst_change = bootstrap.differences(by.true, correct, baseline)
        attributes = [replace(a, differences=c) for a, c in zip(attributes, changes, strict=True)]
        _, estimated_change = bootstrap.differences(by.inferred, correct, baseline)
    groups = [group for each in by.true for group in metrics.by_group(each, correct, baseline)]
    estimated = [g for each in by.inferred for g in metrics.by_group(each, correct, baseline)]
    worst, estimate, by_class = (
        metrics.worst(groups),
        metrics.worst(estimated),
        purity(by.classes.groups),
    )
    return Evaluation(
        split=split,
        samples=images,
        accuracy=float(correct.mean()),
        interval=whole.interval,
        difference=whole.difference,
        worst_group_accuracy=worst.accuracy if worst else None,
        sparsity=outputs.sparsity,
        classes=metrics.by_group(by.classes, correct, baseline),
        groups=groups,
        attributes=attributes,
        clusters=None if by_class is None else Clusters(outputs.k, by_class),
        estimated_groups=estimated,
        estimated_worst_group_accuracy=estimate.accuracy if estimate else None,
        worst_group_difference=worst_change,
        estimated_worst_group_difference=estimated_change,
        labels=outputs.labels,
    )


def _table(
    manifest: Manifest,
    model: Checkpoint,
    outputs: Mapping[str, _Predictions],
    inferred: Mapping[str, np.ndarray],
) -> pd.DataFrame:
    columns = {
        "path": manifest.paths,
        "label": np.array(model.classes, dtype=object)[manifest.labels],
    }
    for role, one in outputs.items():
        prefix = "" if role == "model" else f"{role}_"
        figures = {
            "predicted": one.names,
            "confidence": one.confidence,
            "correct": one.correct.astype(int),
        }
        columns |= {prefix + name: values for name, values in figures.items()}
    columns |= {f"group_{name}": values for name, values in manifest.attributes.items()}
    columns |= {f"estimated_{name}": values for name, values in inferred.items()}
    return pd.DataFrame(columns)
