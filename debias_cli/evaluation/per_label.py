"""A multi-label model's figures for each label."""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
from scipy.special import logit

from debias_cli.base.errors import DebiasError, did_you_mean, listed
from debias_cli.base.spelling import bare
from debias_cli.base.task import MULTI_LABEL
from debias_cli.data.attribute import UNKNOWN
from debias_cli.data.groups.groups import cells_of
from debias_cli.evaluation.grouping import Grouping
from debias_cli.evaluation.results import Label, Rates

Thresholds = float | Mapping[str, float] | None
EVERY = ""
"""The key of the default threshold, which applies to each label that has none of its own."""


def thresholds_for(given: Thresholds, names: Sequence[str]) -> np.ndarray:
    """Return each output's threshold: the probability above which its answer is yes."""
    named = dict(given) if isinstance(given, Mapping) else {EVERY: 0.5 if given is None else given}
    for value in named.values():
        if not (isinstance(value, Real) and 0 < float(value) < 1):
            raise DebiasError(f"--threshold must lie between 0 and 1, such as 0.3, not {value!r}.")
    found, places = np.full(len(names), named.pop(EVERY, 0.5)), [*map(bare, names)]
    for name, value in named.items():
        if bare(name) not in places:
            raise DebiasError(
                f"--threshold names {name!r}, which isn't one of the model's labels: "
                f"{listed(names, 50)}.{did_you_mean(name, names)}"
            )
        found[names.index(name) if name in names else places.index(bare(name))] = value
    return found


def at_thresholds(logits: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return logits - np.c_[0 * thresholds, logit(thresholds)].ravel()


def scores_of(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each row's logit for the answer yes."""
    return logits[np.arange(len(labels)), labels | 1]


def auroc(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> float | None:
    """Return the AUROC on one label's rows, or None unless they include both yes and no."""
    from sklearn.metrics import roc_auc_score

    if len(np.unique(labels)) < 2:
        return None
    return float(roc_auc_score(labels % 2, scores, sample_weight=weights))


def by_label(
    labels: np.ndarray,
    predicted: np.ndarray,
    scores: np.ndarray,
    names: Sequence[str],
    thresholds: np.ndarray,
    groupings: Sequence[tuple[Grouping, bool]],
) -> list[Label]:
    """Return each label's figures. Each grouping is paired with whether it is estimated."""
    found, said = [], predicted % 2 == 1
    for rows in MULTI_LABEL.parts(labels):
        groups, even = [], {}
        for grouping, estimated in groupings:
            values = grouping.values[rows]
            for value in np.unique(values[values != UNKNOWN]):
                own = rows[values == value]
                attributes = grouping.names[grouping.groups[own[0]]][1]
                groups.append(_rates(attributes, estimated, labels[own], scores[own], said[own]))
            if not estimated and len(known := rows[values != UNKNOWN]):
                cells = cells_of(labels[known], grouping.values[known])
                weights = 1 / np.bincount(cells)[cells]
                even[" × ".join(grouping.columns)] = auroc(labels[known], scores[known], weights)
        output, overall = (
            labels[rows[0]] // 2,
            _rates({}, False, labels[rows], scores[rows], said[rows]),
        )
        found.append(
            Label(
                **vars(overall),
                name=names[output],
                threshold=float(thresholds[output]),
                unbiased_auroc=even,
                groups=groups,
            )
        )
    return found


def _rates(
    attributes: dict[str, str],
    estimated: bool,
    labels: np.ndarray,
    scores: np.ndarray,
    said: np.ndarray,
) -> Rates:
    yes, no = said[labels % 2 == 1], said[labels % 2 == 0]
    rates = (float(each.mean()) if len(each) else None for each in (yes, no))
    return Rates(
        attributes, estimated, len(yes), len(no), next(rates), next(rates), auroc(labels, scores)
    )
