"""The report's pictures: which rows to show, and what the models make of them."""

import time
from collections.abc import Sequence

import numpy as np

from debias_cli.base.runtime import Runtime, random_stream
from debias_cli.base.tensors import first
from debias_cli.data.groups.clusters import NEUTRAL, class_counts, dominant_classes
from debias_cli.data.groups.groups import Groups
from debias_cli.data.manifest import TRAIN, VAL, rank_within
from debias_cli.data.privacy import shown_path
from debias_cli.data.rows import Rows
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import find_map
from debias_cli.report.page import ClusterPictures, Saliency
from debias_cli.report.pictures import MOST_CLASSES, PER_GROUP, Example, Picture, thumbnails
from debias_cli.report.saliency import saliency_map

MOST_CLUSTERS = 20
PER_GRID = 12
SALIENCY_MAPS = 12
SECONDS = 12
"""How long the saliency maps may take. A slow model is shown on fewer images."""


class Gallery:
    def __init__(
        self,
        rows: Rows,
        groups: Groups,
        clusters: np.ndarray,
        models: Sequence[Classifier],
        runtime: Runtime,
    ) -> None:
        self.manifest, self.names, self.clusters = rows.manifest, rows.classes, clusters
        self.models, self.device = models, runtime.device
        self.labels, self.train = self.manifest.labels, self.manifest.rows(TRAIN)
        self.conflicting, self.confidence = groups.conflicting, groups.bias_prediction()[1]
        self.rng = random_stream(0, "report")
        self.has_previews = bool(self._pictures(self.train[:1]))

    def by_class(self) -> list[Example]:
        """Return the rows that most surely follow and break the inferred shortcut."""
        labels, conflicting = self.labels[self.train], self.conflicting[self.train]
        sizes, conflicts = np.bincount(labels), np.bincount(labels, conflicting)
        found = []
        for label in _largest(np.where(sizes > 0, conflicts + 1, 0), MOST_CLASSES):
            rows = self.train[labels == label]
            rows = rows[np.argsort(-self.confidence[rows], kind="stable")]
            for breaks, kind in ((False, "typical"), (True, "atypical")):
                own = rows[self.conflicting[rows] == breaks].tolist()
                name, remark = f"{self.names[label]}, {kind}", f"about {len(own):,} in training"
                found.append(Example(name, remark, breaks, own[:PER_GROUP]))
        return found

    def by_cluster(self) -> list[ClusterPictures]:
        clusters, labels = self.clusters[self.train], self.labels[self.train]
        counts = class_counts(clusters, labels, clusters.max() + 1, len(self.names))
        dominant, found = dominant_classes(counts) != NEUTRAL, []
        for number in _largest(counts.sum(axis=1), MOST_CLUSTERS):
            rows = self.train[clusters == number]
            shares = counts[number] / len(rows)
            commonest = np.argsort(-shares, kind="stable")[:3]
            mix = [
                (self.names[label], float(shares[label])) for label in commonest if shares[label]
            ]
            pictures = self._pictures(self.rng.permutation(rows))
            found.append(ClusterPictures(number, len(rows), mix, dominant[number], pictures))
        return found

    def saliency(self) -> list[Saliency]:
        """Return saliency maps of validation rows, first of those that break the shortcut."""
        rows = self.rng.permutation(self.manifest.rows(VAL))
        turn = rank_within(2 * self.labels[rows] + self.conflicting[rows], self.rng)
        models = [model.to(self.device).requires_grad_(False) for model in self.models]
        tap = find_map(models[0].network, first(self.manifest.inputs[0]).to(self.device))
        found, deadline = [], time.monotonic() + SECONDS
        preview = self.manifest.modality.preview_evidence
        for row in rows[np.lexsort((turn, ~self.conflicting[rows]))][:SALIENCY_MAPS]:
            inputs, views = first(self.manifest.inputs[row]), []
            for model in models:
                maps, answers = saliency_map(
                    model, inputs[None].to(self.device), tap, self.labels[row]
                )
                views.append(Picture(preview(inputs, maps[0].numpy()), self.names[answers[0]]))
            picture = Picture(preview(inputs), shown_path(self.manifest, row))
            found.append(Saliency(picture, self.names[self.labels[row]], views))
            if time.monotonic() > deadline:
                break
        return found

    def _pictures(self, rows: np.ndarray) -> list[Picture]:
        return thumbnails(self.manifest, rows[:PER_GRID])


def _largest(sizes: np.ndarray, most: int) -> list[int]:
    """Return the indices of the `most` largest sizes above zero, in ascending order."""
    return sorted(int(i) for i in np.argsort(-sizes, kind="stable")[:most] if sizes[i])
