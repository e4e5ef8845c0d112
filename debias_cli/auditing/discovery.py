"""Finding groups of images first, and deciding afterwards whether they are apart from the class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from debias_cli.auditing.evidence import STRONGLY_ASSOCIATED, Evidence
from debias_cli.auditing.mixture import Space, class_distance
from debias_cli.auditing.reliance import centred, correlation
from debias_cli.data.attribute import Attribute
from debias_cli.data.sample import Sample
from debias_cli.groups.groups import FEWEST

UNNAMED = "unnamed group"
DISTINCT = 3.5
"""The least distance between two groups that are two kinds of image: see `Separation`."""
NEEDED = {0.8: DISTINCT, STRONGLY_ASSOCIATED: 3.7}
"""With two classes, the distance that each association needs. Among more, a group that is so tied
may be what several classes have in common, such as the loop in a digit."""
DISTINCT_TRAIT = 4.0
"""The distance that a known trait of the subject needs."""
SEPARATE = (0.45, 8.0)
"""The association and the distance that any other group needs."""
VALLEY = 0.9
"""The highest density between two distinct groups: see `Separation`."""
FITS = 0.8
"""The correlation at which an attribute gives its name to a group."""
TRAIT_FITS = 0.6
"""The same for a known trait of the subject, which is more likely to be the cause."""
SMALLEST = 0.03
"""A group must hold this share of the sample. Smaller ones are outliers."""
SAME = 0.85
"""Of two groups with this correlation, only the more distinct is kept."""
CLASS_SHOWS = 0.5
"""The least `class_distance` at which the class shows apart from an attribute."""
MOST_STARTS = 32
"""The search starts from this many of the values of each partition, the commonest."""


@dataclass(frozen=True)
class Discovery:
    """The sampled rows of one question, with their features."""

    sample: Sample
    labels: np.ndarray
    """The class of each of those rows."""
    embeddings: np.ndarray | None
    """The encoder's embeddings, if there is an encoder."""
    others: Sequence[np.ndarray]
    """Other kinds of features, such as those of the checkpoint's early layer."""

    @cached_property
    def space(self) -> Space:
        views = [*map(_standardised, self.others)]
        if (embeddings := self.embeddings) is not None:
            views.insert(0, embeddings / max(embeddings.std(axis=0).mean(), 1e-6))
        return Space.of(views, self.labels, self.sample.weights)

    def groups(
        self, named: Sequence[Attribute], partitions: Sequence[np.ndarray]
    ) -> list[Attribute]:
        """Return the distinct groups, and the `named` attributes that fit none of them.

        The mixture is started from each named attribute, from each part of the `partitions`, and
        from independent components. A group takes the name of an attribute that fits it, and takes
        its place, since the mixture reads the values with fewer errors.
        """
        if not self.space.points.size:
            return list(named)
        binary = [each for each in named if len(each.values) == 2 and not each.external]
        starts = []
        for parts in (*(each.codes for each in binary), *partitions):
            values, counts = np.unique(parts, return_counts=True)
            commonest = values[np.argsort(-counts)][: 1 if len(values) == 2 else MOST_STARTS]
            starts += [parts == value for value in commonest]
        fitted = self.space.fit(np.column_stack([*starts, self.space.independent_components()]))
        (members, positions), found = fitted, list[Attribute]()
        distances = np.array([*map(self._distance, members.T)])
        for place in np.argsort(-distances, kind="stable")[: (distances >= DISTINCT).sum()]:
            if all(abs(self._fit(members[:, place], each)) < SAME for each in found):
                found.append(self._attribute(members[:, place], positions[:, place], binary))
        names = {(each.source, each.name) for each in found}
        return [*(each for each in named if (each.source, each.name) not in names), *found]

    def is_apart(self, evidence: Evidence) -> bool:
        """Return whether the data shows the attribute to be something other than the class.

        Its values must be distinct kinds of image, and each class must have both kinds. A class's
        own appearance, such as how dark a defect is, comes in degrees instead. A group that is only
        mildly tied may be one variety of a class, so it must be more distinct. And a group that is
        strongly tied must not be all that the encoder sees of the class, or else the rows that
        break the tie may just be mislabelled.
        """
        attribute, association = evidence.attribute, evidence.association
        if attribute.external:
            return True
        value = np.bincount(attribute.codes).argmax()
        members, sides = attribute.codes == value, evidence.conflicting[self.labels, value]
        if np.bincount(2 * sides + members, minlength=4).min() < FEWEST:
            return False
        distance = self._distance(members)
        needed = dict([SEPARATE, (0, DISTINCT_TRAIT)] if attribute.trait_of else [SEPARATE])
        needed |= NEEDED if len(np.unique(self.labels)) == 2 else {}
        if not any(association >= least and distance >= far for least, far in needed.items()):
            return False
        if association < STRONGLY_ASSOCIATED or self.embeddings is None:
            return True
        return class_distance(self.embeddings, self.labels, attribute.codes) >= CLASS_SHOWS

    def is_distinct(self, evidence: Evidence) -> bool:
        """Return whether an attribute's two values are distinct kinds of image."""
        attribute = evidence.attribute
        return len(attribute.values) == 2 and self._distance(attribute.codes == 1) >= DISTINCT

    def _distance(self, members: np.ndarray) -> float:
        """Return the distance between the members and the rest, or 0 if no valley divides them."""
        if not SMALLEST <= members.mean() <= 1 - SMALLEST:
            return 0.0
        distance, valley = self.space.separation(members)
        return float(distance) if valley <= VALLEY else 0.0

    def _fit(self, members: np.ndarray, attribute: Attribute) -> float:
        return correlation(members, attribute.codes, self.labels, self.space.weights)

    def _contrast(self, members: np.ndarray, attribute: Attribute) -> float:
        """Return how far apart an attribute's scores put the members and the rest of their class.

        Many phrases divide the rows alike, but the right one does so by the widest margin. A file
        property has no scores, so a phrase that fits is preferred to it.
        """
        if attribute.scores is None:
            return 0.0
        within = centred(members, self.labels, self.space.weights)
        return abs(float((self.space.weights * within) @ attribute.scores[:, 0]))

    def _attribute(
        self, members: np.ndarray, positions: np.ndarray, named: Sequence[Attribute]
    ) -> Attribute:
        """Return a group under the name of the attribute that fits it best, or with no name."""
        rows, weights = self.sample
        fits = [self._fit(members, each) for each in named]
        needed = [TRAIT_FITS if each.trait_of else FITS for each in named]
        if fitting := [n for n, fit in enumerate(fits) if abs(fit) >= needed[n]]:
            best = max(fitting, key=lambda n: (self._contrast(members, named[n]), abs(fits[n])))
            group, is_reversed = named[best], fits[best] < 0
        else:
            values = ["outside the group", "in the group"]
            group = Attribute(UNNAMED, "clusters", values, rows, members, weights)
            is_reversed = self.space.weights @ members > 0.5  # the rarer side is the group
        scores = (1 - positions if is_reversed else positions)[:, None]
        return replace(group, codes=1 * (members != is_reversed), scores=scores)


def _standardised(features: np.ndarray) -> np.ndarray:
    """Scale each feature to about unit variance, but leave small one that only rounding varies."""
    mean = features.mean(axis=0)
    return (features - mean) / (features.std(axis=0) + 0.05 * abs(mean) + 1e-6)
