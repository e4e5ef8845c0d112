"""Measuring an export as the user's library loads it, before it replaces the previous one."""

from dataclasses import replace

import numpy as np
import torch

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.tensors import Tensors, mapped
from debias_cli.data.manifest import VAL
from debias_cli.evaluation.calibration import Calibration, false_alarms
from debias_cli.evaluation.metrics import overall
from debias_cli.evaluation.per_label import auroc, scores_of
from debias_cli.export.class_check import ClassCheck
from debias_cli.export.repair import Repair
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.selection.choice import ORIGINAL
from debias_cli.selection.score import Validation
from debias_cli.store.candidate import Candidate
from debias_cli.store.workspace import Workspace

EXAMPLES, TOLERANCE = 16, 1e-3
"""TOLERANCE is how far the reloaded logits may differ, as a share of the largest logit."""
SHORTFALL = 0.005


def verified(
    repair: Repair,
    candidate: Candidate,
    loaded: Checkpoint,
    check: ClassCheck,
    validation: Validation,
) -> Repair:
    """Return the repair with figures measured on the file. Raise an error if its logits differ."""
    workspace, summary = check.workspace, repair.candidates[repair.selected]
    rows = workspace.rows(VAL)
    classifier, correct = Classifier(loaded.model.network, loaded.layers), candidate.correct()
    gap = _logit_gap(classifier, Classifier(repair.model, loaded.layers), check)
    logits = candidate.logits()
    # A cross-validated model was trained on these rows, so it can't be scored on them.
    if not summary.cross_validated:
        logits = check.logits(classifier, rows, "Scoring the exported model")
        correct = workspace.task.correct(logits, workspace.labels[rows])
    every = check.extended(correct, lambda: classifier)
    before = workspace.predictions.correct[rows]
    measured = replace(
        summary, sparsity=classifier.sparsity(), validation=validation.scores(correct)
    )
    found = [*_zeros(classifier, candidate), *_preprocessing(loaded, workspace.checkpoint)]
    repair = replace(
        repair,
        candidates=repair.candidates | {repair.selected: measured},
        classes=check.changes(every),
        difference=overall(correct, before, validation.subjects).difference,
        logit_gap=gap,
        prunable_share=_prunable_share(classifier),
        warnings=[*repair.warnings, *found],
    )
    return repair if logits is None else _with_probabilities(repair, workspace, logits)


def _with_probabilities(repair: Repair, workspace: Workspace, logits: np.ndarray) -> Repair:
    task, names, rows = workspace.task, workspace.classes, workspace.rows(VAL)
    both, labels = (workspace.embedded("logits", rows), logits), workspace.labels[rows]
    before, after = (Calibration.of(task, each, labels) for each in both)
    repair = replace(repair, calibration={"before": before, "after": after})
    if task.multi_label:
        return _with_aurocs(repair, workspace, *both)
    rates = (false_alarms(task.predict(each, labels), labels, len(names)).tolist() for each in both)
    alarms = dict(zip(names, zip(*rates, strict=True), strict=True))
    return replace(
        repair, classes=[replace(e, false_alarms=alarms[e.label]) for e in repair.classes]
    )


def _with_aurocs(repair: Repair, workspace: Workspace, old: np.ndarray, new: np.ndarray) -> Repair:
    """Add each label's AUROC. For a label with no rows, warn of how many predictions changed."""
    labels, found = workspace.labels[workspace.rows(VAL)], {}
    for own in workspace.task.parts(labels):
        was, now = (auroc(labels[own], scores_of(each, labels)[own]) for each in (old, new))
        if was is not None and now is not None:
            found[workspace.classes[labels[own[0]] | 1]] = was, now
    changed = ((old > 0) != (new > 0))[:, 1::2].mean(axis=0)
    outputs = zip(changed, workspace.folder.model.labels, strict=True)
    others = sorted((pair for pair in outputs if pair[1] not in workspace.questions), reverse=True)
    shares = listed(f"{name} {share:.1%}" for share, name in others)
    warning = (
        "The exported model keeps the labels that the data lacks, but they couldn't be checked. "
        f"For each such label, this share of the checkpoint's predictions changed: {shares}."
    )
    return replace(
        repair,
        classes=[replace(each, auroc=found.get(each.label)) for each in repair.classes],
        warnings=[*repair.warnings, *[warning] * bool(others)],
    )


def _logit_gap(loaded: Classifier, planned: Classifier, check: ClassCheck) -> float:
    """Return the largest gap between two models' logits, or raise an error if it is too large.

    Both get the same batch, since a Dataset may return a different input each time.
    """
    rows = check.rows[: min(EXAMPLES, check.batch_size)].tolist()
    inputs = check.workspace.manifest.batch(rows)
    got, wanted = _logits(loaded, inputs), _logits(planned, inputs)
    gap = float((got - wanted).abs().max()) if got.shape == wanted.shape else np.inf
    if not gap <= TOLERANCE * max(1, float(wanted.abs().max())):
        raise DebiasError(
            f"Nothing was exported, because the model's logits change by {gap:.3g} when it is "
            "saved and loaded again. Its forward pass may depend on something that isn't in its "
            "state_dict() or its config."
        )
    return gap


@torch.no_grad()
def _logits(classifier: Classifier, inputs: Tensors) -> torch.Tensor:
    with torch.random.fork_rng(devices=[]):  # so that two passes draw the same noise, if any
        return classifier(mapped(torch.clone, inputs)).logits


def _zeros(loaded: Classifier, candidate: Candidate) -> list[str]:
    if candidate.name == ORIGINAL or not candidate.workspace.folder.is_masked(candidate.name):
        return []
    if loaded.sparsity() >= (asked := candidate.settings().get("sparsity", 0)) - SHORTFALL:
        return []
    return [
        f"The exported model has {loaded.sparsity():.1%} zeros, and not the {asked:.1%} that "
        "were asked for, because some of its weights are computed in a way that doesn't "
        "preserve zeros."
    ]


def _prunable_share(loaded: Classifier) -> float:
    counted = sum(size for _, size in loaded.zeros().values())
    head = {*map(id, loaded.head.parameters())}
    matrices = sum(p.numel() for p in loaded.parameters() if p.dim() > 1 and id(p) not in head)
    return round(min(1.0, counted / max(1, matrices)), 4)


def _preprocessing(loaded: Checkpoint, used: Checkpoint) -> list[str]:
    stored, wanted = loaded.model.preprocessing, used.model.preprocessing
    if not (stored and wanted) or stored.agrees_with(wanted):
        return []
    return [
        (
            "The exported model's config doesn't record the preprocessing that the repair used. In "
            "your code, preprocess images as the model's README.md describes. When you open the "
            "model with debias, give the same preprocessing options again."
        )
    ]
