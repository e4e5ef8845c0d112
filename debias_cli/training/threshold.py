"""Choosing a text classifier's threshold, with both classes' edited examples in view.

A repair takes away the evidence of a listed word, so texts of the class that the word pointed to
are missed more often. The threshold first evens out the classes. It then moves on to win back the
checkpoint's recall, for as long as neutral sentences with such a word stay neutral.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit
from torch import Tensor

from debias_cli.base.runtime import Runtime
from debias_cli.base.task import Task
from debias_cli.data.groups.groups import FEWEST
from debias_cli.data.manifest import VAL
from debias_cli.data.rows import Rows
from debias_cli.models.classifier import Classifier
from debias_cli.models.inference import logits_of

NEARLY_ALL = 0.9
"""A class is the neutral one if the checkpoint gives it to this share of the plain sentences."""
ON_SENTENCES, ON_TEXTS, IN_ALL = 0.05, 0.1, 0.01
"""For the sake of recall, errors may rise to these shares of the neutral sentences and of that
class's texts, and by the last share of all texts."""
SHIFTS = np.linspace(-3, 3, 121)
PULL = 0.02
"""To even out the classes, a shift of one logit must gain this much, which chance alone can."""
SMALLEST = 20
"""The fewest texts of a set that may decide where the classes are even."""
BLUR = 0.1
"""The width, in logits, over which an example goes from right to wrong."""


@dataclass(frozen=True)
class Scored:
    """A model's logits for some texts, and their classes."""

    logits: np.ndarray
    labels: np.ndarray

    def where(self, kept: np.ndarray) -> "Scored":
        return Scored(self.logits[kept], self.labels[kept])

    def errors(self, task: Task, moved: int) -> np.ndarray:
        """Return the error rate after each of the SHIFTS of one class's logit."""
        if len(self.labels) < FEWEST:
            return 0 * SHIFTS
        unit = np.arange(self.logits.shape[1]) == moved
        margins = (task.margin(self.logits + shift * unit, self.labels) for shift in SHIFTS)
        return np.array([expit(-each / BLUR).mean() for each in margins])


def shifts(
    model: Classifier,
    checkpoint: Classifier,
    rows: Rows,
    logits: np.ndarray,
    conflicting: np.ndarray,
    supplies: Tensor,
    size: int,
    runtime: Runtime,
) -> np.ndarray | None:
    """Return the shift of each class's logit.

    `logits` and `conflicting` are of the validation rows. The result is NaN if there are several
    classes and none is neutral, since no one threshold lies between them. It is None with no list.
    """
    manifest, task, own = rows.manifest, rows.task, rows.of(VAL)
    if not (made := manifest.modality.rehearsal(manifest, supplies, own)):
        return None
    run = partial(logits_of, modality=manifest.modality, size=size, runtime=runtime)
    real, labels = Scored(logits, rows.labels[own]), rows.labels[made.rows]
    edited, before = (Scored(run(each, made.edited), labels) for each in (model, checkpoint))
    worded, plain = run(model, made.worded), run(checkpoint, made.plain)
    found = np.full(logits.shape[1], np.nan)
    for part in task.parts(real.labels):
        classes = np.unique(real.labels[part])
        answers = task.predict(plain, np.full(len(plain), classes[0]))
        neutral = int(np.bincount(answers).argmax())
        is_neutral = (answers == neutral).mean() >= NEARLY_ALL
        if not is_neutral and len(classes) > 2:
            continue
        # A swap hides the words that mislead most, so the classes are evened out on real texts.
        cells = [(real.labels == c) & (made.has_word == b) for c in classes for b in (False, True)]
        cells += [(real.labels == neutral) & conflicting] if is_neutral else []
        sets = [real.where(each) for each in cells if each.sum() >= SMALLEST]
        place = _even(sets, task, neutral)
        if is_neutral:
            errors = partial(Scored.errors, task=task, moved=neutral)
            others = np.isin(labels, classes[classes != neutral])
            harmless = real.where(real.labels == neutral), edited.where(labels == neutral)
            place = for_recall(
                even=place,
                missed=errors(edited.where(others)),
                missed_before=errors(before.where(others)),
                sentences=errors(Scored(worded, np.full(len(worded), neutral))),
                harmless=[*map(errors, harmless)],
                overall=errors(real.where(part)),
            )
        found[task.same_question(np.array([neutral]), np.arange(len(found)))[0]] = 0
        found[neutral] = SHIFTS[place]
    return found


def _even(sets: Sequence[Scored], task: Task, moved: int) -> int:
    """Return the place among the SHIFTS at which the worst of these sets does best."""
    worst = np.max([0 * SHIFTS, *(each.errors(task, moved) for each in sets)], axis=0)
    return int((worst + PULL * abs(SHIFTS)).argmin())


def for_recall(
    even: int,
    missed: np.ndarray,
    missed_before: np.ndarray,
    sentences: np.ndarray,
    harmless: Sequence[np.ndarray],
    overall: np.ndarray,
) -> int:
    """Go from the `even` place among the SHIFTS to the nearest that keeps recall and neutrality.

    The other arguments are error rates at each shift of the neutral class's logit.
    """
    is_affordable = overall <= overall[even] + IN_ALL
    is_neutral, wanted = sentences <= ON_SENTENCES, missed_before[len(SHIFTS) // 2] + IN_ALL
    is_allowed = is_affordable & is_neutral & (np.max([0 * SHIFTS, *harmless], axis=0) <= ON_TEXTS)
    place = even
    while place + 1 < len(SHIFTS) and not is_neutral[place] and is_affordable[place + 1]:
        place += 1
    while place > 0 and missed[place] > wanted and is_allowed[place - 1]:
        place -= 1
    return place
