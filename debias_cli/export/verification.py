"""The export is measured as the user's library loads it, before it takes the last one's place."""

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
"""Of the largest logit."""
SHORTFALL, LEAST_COUNTED = 0.005, 0.5


def verified(
    repair: Repair,
    candidate: Candidate,
    loaded: Checkpoint,
    check: ClassCheck,
    validation: Validation,
) -> Repair:
    """With the figures of the file. Raises where it isn't the model that was selected."""
    workspace, summary = check.workspace, repair.candidates[repair.selected]
    rows = workspace.rows(VAL)
    classifier, correct = Classifier(loaded.model.network, loaded.layers), candidate.correct()
    gap = _logit_gap(classifier, Classifier(repair.model, loaded.layers), check)
    logits = candidate.logits()
    if not summary.cross_validated:  # or the export would be scored on its own training rows
        logits = check.logits(classifier, rows, "Scoring the export")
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
    """A label that has no rows can only be compared with the checkpoint's answers."""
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
        "The export keeps the labels that the data lacks, but they couldn't be checked. Of the "
        f"checkpoint's answers it changes: {shares}."
    )
    return replace(
        repair,
        classes=[replace(each, auroc=found.get(each.label)) for each in repair.classes],
        warnings=[*repair.warnings, *[warning] * bool(others)],
    )


def _logit_gap(loaded: Classifier, planned: Classifier, check: ClassCheck) -> float:
    """Both get one batch, since a Dataset may vary its rows."""
    rows = check.rows[: min(EXAMPLES, check.batch_size)].tolist()
    inputs = check.workspace.manifest.batch(rows)
    got, wanted = _logits(loaded, inputs), _logits(planned, inputs)
    gap = float((got - wanted).abs().max()) if got.shape == wanted.shape else np.inf
    if not gap <= TOLERANCE * max(1, float(wanted.abs().max())):
        raise DebiasError(
            "Nothing was exported: loaded from its file, the model gives logits that differ from "
            f"its own by {gap:.3g}. Its forward pass may rest on something that isn't in its "
            "state_dict(), or in its config."
        )
    return gap


@torch.no_grad()
def _logits(classifier: Classifier, inputs: Tensors) -> torch.Tensor:
    with torch.random.fork_rng(devices=[]):  # so that two passes draw the same noise, if any
        return classifier(mapped(torch.clone, inputs)).logits


def _zeros(loaded: Classifier, candidate: Candidate) -> list[str]:
    if candidate.name == ORIGINAL or not candidate.workspace.folder.is_masked(candidate.name):
        return []
    found, asked = [], candidate.settings().get("sparsity", 0)
    if loaded.sparsity() < asked - SHORTFALL:
        found.append(
            f"The export has {loaded.sparsity():.1%} zeros, and not the {asked:.1%} that were "
            "asked for: some of its weights are computed in a way that fills their zeros in."
        )
    counted = sum(size for _, size in loaded.zeros().values())
    head = {*map(id, loaded.head.parameters())}
    matrices = sum(p.numel() for p in loaded.parameters() if p.dim() > 1 and id(p) not in head)
    if counted < LEAST_COUNTED * matrices:
        found.append(
            f"Only {counted / matrices:.1%} of the model's weights are in convolution and linear "
            "layers. The share of zeros is of those, and the rest weren't pruned."
        )
    return found


def _preprocessing(loaded: Checkpoint, used: Checkpoint) -> list[str]:
    stored, wanted = loaded.model.preprocessing, used.model.preprocessing
    if not (stored and wanted) or stored.agrees_with(wanted):
        return []
    return [
        "The export's own config doesn't give the preprocessing that the repair used. Follow its "
        "README.md in your code, and give debias the same options again."
    ]
