"""The report's pictures: which rows to show, and what the models make of them."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from debias_cli.base.runtime import Runtime, random_stream
from debias_cli.base.tensors import first, moved
from debias_cli.data.manifest import TRAIN, VAL, rank_within
from debias_cli.data.privacy import shown_path
from debias_cli.groups.clusters import NEUTRAL, class_counts, dominant_classes
from debias_cli.models.classifier import Classifier
from debias_cli.models.layers import find_map
from debias_cli.report import charts
from debias_cli.report.page import ClusterPictures, Map, Saliency
from debias_cli.report.pictures import MOST_CLASSES, PER_GROUP, Example, Picture, thumbnails
from debias_cli.report.saliency import saliency_map
from debias_cli.store.workspace import Workspace

MOST_CLUSTERS = 20
PER_GRID = 12
SALIENCY_MAPS = 12
MAPPED = 600
"""The most images on a t-SNE map."""
FEWEST_MAPPED = 8
SECONDS = 12
"""How long the models may run for one section. A slow one is shown on fewer images."""


class Gallery:
    def __init__(
        self, workspace: Workspace, models: Sequence[Classifier], runtime: Runtime
    ) -> None:
        self.manifest, self.names = workspace.manifest, workspace.classes
        self.models, self.device = (
            [m.to(runtime.device).requires_grad_(False) for m in models],
            runtime.device,
        )
        self.labels, self.train = self.manifest.labels, self.manifest.rows(TRAIN)
        every = np.arange(len(self.labels))
        groups, self.clusters = workspace.groups(every), workspace.signals(every).clusters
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
        tap = find_map(self.models[0].network, first(self.manifest.inputs[0]).to(self.device))
        found, deadline = [], time.monotonic() + SECONDS
        preview = self.manifest.modality.preview_evidence
        for row in rows[np.lexsort((turn, ~self.conflicting[rows]))][:SALIENCY_MAPS]:
            inputs, views = first(self.manifest.inputs[row]), []
            for model in self.models:
                maps, answers = saliency_map(
                    model, inputs[None].to(self.device), tap, self.labels[row]
                )
                views.append(Picture(preview(inputs, maps[0].numpy()), self.names[answers[0]]))
            picture = Picture(preview(inputs), shown_path(self.manifest, row))
            found.append(Saliency(picture, self.names[self.labels[row]], views))
            if time.monotonic() > deadline:
                break
        return found

    def maps(self) -> tuple[list[Map], int]:
        """Return the t-SNE maps, and the number of rows on them."""
        order = self.rng.permutation(len(self.labels))
        rare = order[self.conflicting[order]][: MAPPED // 4]
        rows = self.rng.permutation(
            np.r_[rare, order[~self.conflicting[order]][: MAPPED - len(rare)]]
        )
        if len(rows) < FEWEST_MAPPED:
            return [], 0
        embeddings = self._embeddings(rows)
        rows = rows[: len(embeddings[0])]
        planes = [_flattened(points) for points in embeddings]
        ways: list[tuple[str, np.ndarray, Callable[[int], str]]] = [
            ("Coloured by class", self.labels[rows], self.names.__getitem__),
            ("Coloured by the checkpoint's clusters", self.clusters[rows], "cluster {}".format),
        ]
        maps = []
        for title, values, name in ways:
            shown = _largest(np.bincount(values), len(charts.PALETTE))
            colours = [shown.index(v) if v in shown else len(charts.PALETTE) for v in values]
            legend = [(name(value), charts.colour(index)) for index, value in enumerate(shown)]
            legend += [("others", charts.OTHER)] if len(charts.PALETTE) in colours else []
            maps.append(
                Map(
                    title,
                    legend,
                    [charts.scatter(p, colours, self.conflicting[rows]) for p in planes],
                )
            )
        return maps, len(rows)

    @torch.no_grad()
    def _embeddings(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return each model's embeddings of as many of the rows as there is time for."""
        batches, deadline = [], time.monotonic() + SECONDS
        for batch in np.split(rows, range(FEWEST_MAPPED, len(rows), FEWEST_MAPPED)):
            inputs = moved(self.manifest.batch(batch), self.device)
            batches.append([model(inputs).embeddings.cpu().numpy() for model in self.models])
            if time.monotonic() > deadline:
                break
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def _pictures(self, rows: np.ndarray) -> list[Picture]:
        return thumbnails(self.manifest, rows[:PER_GRID])


def _largest(sizes: np.ndarray, most: int) -> list[int]:
    """Return the indices of the `most` largest sizes above zero, in ascending order."""
    return sorted(int(i) for i in np.argsort(-sizes, kind="stable")[:most] if sizes[i])


def _flattened(points: np.ndarray) -> np.ndarray:
    perplexity = min(30, (len(points) - 1) / 3)
    return TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0).fit_transform(
        normalize(points)
    )
