"""Measuring an export as the user's library loads it, before it replaces the previous one."""

from dataclasses import replace

import numpy as np
import torch

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.tensors import Tensors, mapped
from debias_cli.data.manifest import VAL
from debias_cli.data.rows import Rows
from debias_cli.evaluation.calibration import Calibration, false_alarms
from debias_cli.evaluation.metrics import overall
from debias_cli.evaluation.per_label import auroc, scores_of
from debias_cli.evaluation.selection.score import Validation
from debias_cli.export.candidate import Candidate
from debias_cli.export.class_check import ClassCheck
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.models.outputs import Outputs
from debias_cli.report.record import RepairRecord

EXAMPLES, TOLERANCE = 16, 1e-3
"""TOLERANCE is how far the reloaded logits may differ, as a share of the largest logit."""
SHORTFALL = 0.005


def verified(
    repair: RepairRecord,
    candidate: Candidate,
    loaded: Checkpoint,
    check: ClassCheck,
    validation: Validation,
) -> RepairRecord:
    """Return the repair with figures measured on the file. Raise an error if its logits differ."""
    rows, outputs, summary = check.rows, check.outputs, repair.candidates[repair.selected]
    own = rows.of(VAL)
    classifier, correct = Classifier(loaded.model.network, loaded.layers), candidate.correct
    gap = _logit_gap(classifier, Classifier(candidate.classifier().network, loaded.layers), check)
    logits = candidate.logits
    # A refitted head has been scored on the stored embeddings, and may have been trained on them.
    if not candidate.is_head_only:
        logits = check.logits(classifier, own, "Scoring the exported model")
        correct = rows.task.correct(logits, rows.labels[own])
    every = check.extended(correct, lambda: classifier)
    before = outputs.correct[own]
    measured = replace(
        summary, sparsity=classifier.sparsity(), validation=validation.scores(correct)
    )
    found = [*_zeros(classifier, candidate), *_preprocessing(loaded, candidate.checkpoint)]
    repair = replace(
        repair,
        candidates=repair.candidates | {repair.selected: measured},
        classes=check.changes(every),
        difference=overall(correct, before, validation.subjects).difference,
        logit_gap=gap,
        prunable_share=_prunable_share(classifier),
        warnings=[*repair.warnings, *found],
    )
    return repair if logits is None else _with_probabilities(repair, outputs, logits)


def _with_probabilities(repair: RepairRecord, outputs: Outputs, logits: np.ndarray) -> RepairRecord:
    rows = outputs.rows
    task, names, own = rows.task, rows.classes, rows.of(VAL)
    both, labels = (outputs.embedded("logits", own), logits), rows.labels[own]
    before, after = (Calibration.of(task, each, labels) for each in both)
    repair = replace(repair, calibration={"before": before, "after": after})
    if task.multi_label:
        return _with_aurocs(repair, rows, *both)
    rates = (false_alarms(task.predict(each, labels), labels, len(names)).tolist() for each in both)
    alarms = dict(zip(names, zip(*rates, strict=True), strict=True))
    return replace(
        repair, classes=[replace(e, false_alarms=alarms[e.label]) for e in repair.classes]
    )


def _with_aurocs(
    repair: RepairRecord, rows: Rows, old: np.ndarray, new: np.ndarray
) -> RepairRecord:
    """Add each label's AUROC. For a label with no rows, warn of how many predictions changed."""
    labels, found = rows.labels[rows.of(VAL)], {}
    for own in rows.task.parts(labels):
        was, now = (auroc(labels[own], scores_of(each, labels)[own]) for each in (old, new))
        if was is not None and now is not None:
            found[rows.classes[labels[own[0]] | 1]] = was, now
    changed = ((old > 0) != (new > 0))[:, 1::2].mean(axis=0)
    outputs = zip(changed, rows.label_names, strict=True)
    others = sorted((pair for pair in outputs if pair[1] not in rows.questions), reverse=True)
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
    rows = check.checked[: min(EXAMPLES, check.batch_size)].tolist()
    inputs = check.rows.manifest.batch(rows)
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
    if not candidate.as_trained.masked:
        return []
    if loaded.sparsity() >= (asked := candidate.settings.get("sparsity", 0)) - SHORTFALL:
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
