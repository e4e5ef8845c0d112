"""Finding groups of images first, and deciding afterwards whether they are apart from the class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from debias_cli.auditing.evidence import STRONGLY_ASSOCIATED, Evidence
from debias_cli.auditing.mixture import Space, class_distance
from debias_cli.auditing.refining import Refined, Refiner, standard_scores, standardised
from debias_cli.auditing.reliance import centred, correlation
from debias_cli.data.attribute import Attribute
from debias_cli.data.groups.groups import FEWEST
from debias_cli.data.sample import Sample

UNNAMED, UNNAMED_VALUES = "unnamed group", ["outside the group", "in the group"]
DISTINCT = 3.5
"""The least distance between two groups that are two kinds of image: see `Separation`."""
DISTINCT_TRAIT = 4.0
"""The distance that a known trait of the subject needs."""
SEPARATE = (0.45, 8.0)
"""The association and the distance that any other group needs, unless a probe found it."""
DISTINCT_TIED = 5.0
"""The distance that is enough where a group is strongly associated with one of two classes."""
VALLEY = 0.9
"""The highest density between two distinct groups: see `Separation`."""
FITS = 0.8
"""The correlation at which an attribute gives its name to a group."""
TRAIT_FITS = 0.6
"""The same for a known trait of the subject, which is more likely to be the cause."""
PROBE_FITS = 0.5
"""The same for a probe, whose scores are compared with the attribute's."""
NEARLY = 0.8
"""The clarity at which a probe's rows are worth showing, although they confirm nothing."""
SMALLEST = 0.03
"""A group must hold this share of the sample. Smaller ones are outliers."""
SAME = 0.85
"""Of two groups with this correlation, only the more distinct is kept."""
CLASS_SHOWS = 0.5
"""The least `class_distance` at which the class shows apart from an attribute."""
DOUBTED = 1000
"""The number of doubted rows that are kept, from which each review is given some to sort."""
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
    doubts: np.ndarray
    """How little the checkpoint believes in each row's class, as a standard score."""
    zero_shot: np.ndarray | None = None
    """How well the name of each of those classes describes each row, if that is known."""

    @cached_property
    def space(self) -> Space:
        return Space.of(self._views, self.labels, self.sample.weights)

    @cached_property
    def refiner(self) -> Refiner:
        weights = self.sample.weights
        return Refiner.of(self._views, self.labels, weights, self.doubts, self.zero_shot)

    @cached_property
    def _views(self) -> list[np.ndarray]:
        views = [*map(standardised, self.others)]
        if (embeddings := self.embeddings) is not None:
            views.insert(0, embeddings / max(embeddings.std(axis=0).mean(), 1e-6))
        return views

    def groups(
        self,
        named: Sequence[Attribute],
        partitions: Sequence[np.ndarray],
        hints: Sequence[Attribute] = (),
    ) -> list[Attribute]:
        """Return the groups that are found, and the `named` attributes that fit none of them.

        A group takes the name of an attribute that fits it, and takes its place, since it reads the
        values with fewer errors. The `partitions` and the `hints` only start the search.
        """
        if not self.space.points.size or not np.ptp(self.labels):
            return list(named)
        read = [each for each in named if not each.external]
        binary = [each for each in read if len(each.values) == 2]
        distinct = self._distinct(binary, [*(each.codes for each in hints), *partitions])
        every = {(each.source, each.name): each for each in (*hints, *read)}
        probed = self._probed([*every.values()], distinct, binary)
        clear = [each for each in probed if each.is_clear and len(each.values) == 2]
        distinct = [e for e in distinct if all(abs(self._fit(c.codes, e)) < SAME for c in clear)]
        names = {(each.source, each.name) for each in (*probed, *distinct)}
        return [*(e for e in named if (e.source, e.name) not in names), *probed, *distinct]

    def _probed(
        self, hints: Sequence[Attribute], groups: Sequence[Attribute], named: Sequence[Attribute]
    ) -> list[Attribute]:
        """Return the attributes that few rows break, which probes refine from hints and groups."""
        probes = self.refiner.probes([*map(_scores, hints)], [*map(_scores, groups)])
        return [self._of_probe(each, named) for each in probes if each.clarity >= NEARLY]

    def _of_probe(self, probe: Refined, named: Sequence[Attribute]) -> Attribute:
        """Return a probe's values. A clear probe takes the name of the attribute that fits best."""
        (rows, weights), codes, count = self.sample, probe.codes, probe.hint.usual.max() + 1
        values = UNNAMED_VALUES if count == 2 else [f"in group {n + 1}" for n in range(count)]
        group = Attribute(UNNAMED, "clusters", values, rows, codes, weights, clarity=probe.clarity)
        if count == 2 and group.is_clear:
            towards = probe.hint.scores * (1 - 2 * probe.hint.usual)
            even = self.space.weights
            fits = [correlation(towards, _scores(each)[:, -1], self.labels, even) for each in named]
            if fits and abs(fits[best := int(np.argmax(np.abs(fits)))]) >= PROBE_FITS:
                group, codes = named[best], codes if fits[best] > 0 else 1 - codes
        scores = np.eye(count)[codes, int(count == 2) :]
        certainty = abs(probe.chances - 0.5)
        return replace(
            group, codes=codes, scores=scores, clarity=probe.clarity, certainty=certainty
        )

    def _distinct(
        self, binary: Sequence[Attribute], partitions: Sequence[np.ndarray]
    ) -> list[Attribute]:
        """Return the groups that are distinct kinds of image, however many rows have each kind.

        The mixture is started from each named attribute, from each part of the `partitions`, and
        from independent components.
        """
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
        return found

    def doubted(self) -> list[np.ndarray]:
        """Return one or two lists of rows, each with the likeliest to break a shortcut first."""
        orders = [self.doubts]
        if self.space.points.size and np.ptp(self.labels):
            hint = self.refiner.doubted()
            plain, refined = (
                standard_scores(each.scores, self.labels, self.sample.weights)
                for each in (hint, self.refiner.refined(hint).hint)
            )
            orders = [plain + refined, plain]
        return [self.sample.rows[np.argsort(-each, kind="stable")[:DOUBTED]] for each in orders]

    def is_apart(self, evidence: Evidence) -> bool:
        """Return whether the data shows the attribute to be something other than the class.

        Each class must have both of its values, and those must be clearly apart, where a class's
        own appearance, such as how dark a defect is, comes in degrees. A group that is only mildly
        tied may be one variety of a class, so it must be far more distinct. And a group that is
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
        least, far = (0, DISTINCT_TRAIT) if attribute.trait_of else SEPARATE
        if association >= STRONGLY_ASSOCIATED and len(np.unique(self.labels)) == 2:
            far = min(far, DISTINCT_TIED)
        if not attribute.is_clear and (association < least or self._distance(members) < far):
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
            group = Attribute(UNNAMED, "clusters", UNNAMED_VALUES, rows, members, weights)
            is_reversed = self.space.weights @ members > 0.5  # the rarer side is the group
        scores = (1 - positions if is_reversed else positions)[:, None]
        codes, certainty = 1 * (members != is_reversed), abs(positions - 0.5).clip(max=0.5)
        return replace(group, codes=codes, scores=scores, certainty=certainty)


def _scores(attribute: Attribute) -> np.ndarray:
    """Return the numbers from which an attribute was read, or else a column for each value."""
    if attribute.scores is not None:
        return attribute.scores
    return np.eye(len(attribute.values))[attribute.codes]
