"""Choosing a text classifier's threshold, with both classes' edited examples in view.

A repair takes away the evidence of a listed word, so texts of the class that the word pointed to
are missed more often. Lowering the threshold wins them back, for as long as neutral sentences with
such a word stay neutral.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit
from torch import Tensor

from debias_cli.base.runtime import Runtime
from debias_cli.base.tensors import Tensors
from debias_cli.data.groups.groups import FEWEST
from debias_cli.data.manifest import VAL
from debias_cli.data.rows import Rows
from debias_cli.models.classifier import Classifier
from debias_cli.models.inference import logits_of

NEARLY_ALL = 0.9
"""A class is the neutral one if the checkpoint gives it to this share of the plain sentences."""
STRICTNESS = 5
"""An error on a neutral sentence counts as this many, since real texts are far less clear."""
SHIFTS = np.linspace(-3, 3, 121)
PULL = 0.02
"""A shift of one logit must lower the worst error rate by this much, which chance alone can do."""
BLUR = 0.1
"""The width, in logits, over which an example goes from right to wrong."""


def shifts(
    model: Classifier,
    checkpoint: Classifier,
    rows: Rows,
    logits: np.ndarray,
    supplies: Tensor,
    size: int,
    runtime: Runtime,
) -> np.ndarray | None:
    """Return the shift of each class's logit at which the worst set of texts does best.

    `logits` are the model's for the validation rows. The result is NaN if there are several classes
    and none is neutral, since no one threshold lies between them. It is None if there is no list.
    """
    manifest, task, own = rows.manifest, rows.task, rows.of(VAL)
    if not (made := manifest.modality.rehearsal(manifest, supplies, own)):
        return None

    def run(classifier: Classifier, inputs: Sequence[Tensors]) -> np.ndarray:
        return logits_of(classifier, inputs, manifest.modality, size, runtime)

    edited, worded = run(model, made.edited), run(model, made.worded)
    plain = run(checkpoint, made.plain)
    found = np.full(logits.shape[1], np.nan)
    for part in task.parts(labels := rows.labels[own]):
        answers = task.predict(plain, np.full(len(plain), labels[part[0]]))
        is_neutral = (answers == (neutral := np.bincount(answers).argmax())).mean() >= NEARLY_ALL
        if not is_neutral and task.choices(labels) > 2:
            continue
        sets = [(worded, neutral, STRICTNESS)] if is_neutral else []
        for label in np.unique(labels[part]):
            sets += [(logits[(labels == label) & ~made.has_word], label, 1)]
            sets += [(edited[rows.labels[made.rows] == label], label, 1)]
        sets = [each for each in sets if len(each[0]) >= FEWEST]
        errors = np.zeros((len(sets), len(SHIFTS)))
        for number, (some, label, weight) in enumerate(sets):
            for place, shift in enumerate(SHIFTS):
                moved = some + shift * (np.arange(len(found)) == neutral)
                margins = task.margin(moved, np.full(len(some), label))
                errors[number, place] = weight * expit(-margins / BLUR).mean()
        found[task.same_question(np.array([neutral]), np.arange(len(found)))[0]] = 0
        found[neutral] = SHIFTS[(errors.max(axis=0, initial=0) + PULL * abs(SHIFTS)).argmin()]
    return found
