"""Spherical k-means by FAISS. This module must not import torch: see `kmeans`."""

import sys
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

ITERATIONS = 25
STARTS = 3
MANY = 100
"""With more clusters than this, one start from an approximate k-means++ does as well. The exact one
passes over all the rows for each cluster, and does so on the CPU even if there is a GPU."""
SAMPLE_ROWS = 32_768
ROWS_PER_CLUSTER = 40


class Centres(NamedTuple):
    directions: np.ndarray
    device: str
    """Where FAISS ran."""

    def nearest(self, points: np.ndarray) -> np.ndarray:
        return (points @ self.directions.T).argmax(axis=1)


def sample_for(k: int, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a sorted sample of the rows to fit on. More rows would hardly move the centres."""
    size = min(len(rows), max(SAMPLE_ROWS, ROWS_PER_CLUSTER * k))
    return np.sort(rng.choice(rows, size, replace=False))


def kmeans(
    points: np.ndarray,
    k: int,
    seed: int,
    gpu: int | None = None,
    isolate: bool = sys.platform == "darwin",
) -> Centres:
    """Fit `k` centres to the points' directions, on the given GPU if FAISS can use it.

    `isolate` runs FAISS in a process of its own: on macOS its OpenMP runtime and torch's can't
    share one.
    """
    if isolate:
        with ProcessPoolExecutor(max_workers=1) as pool:
            return pool.submit(kmeans, points, k, seed, gpu, False).result()

    import faiss

    points = np.array(points, dtype=np.float32, order="C")
    faiss.normalize_L2(points)
    if gpu is not None and gpu < faiss.get_num_gpus():
        with suppress(RuntimeError, MemoryError):  # it may have no room beside torch
            resources = faiss.StandardGpuResources()
            index = faiss.index_cpu_to_gpu(resources, gpu, faiss.IndexFlatIP(points.shape[1]))
            return Centres(_directions(points, k, seed, index), f"cuda:{gpu}")
    return Centres(_directions(points, k, seed, faiss.IndexFlatIP(points.shape[1])), "cpu")


def _directions(points: np.ndarray, k: int, seed: int, index: Any) -> np.ndarray:
    import faiss

    clustering = faiss.Clustering(points.shape[1], k)
    clustering.niter, clustering.spherical, clustering.seed = ITERATIONS, True, seed % 2**31
    # One start from random rows often merges two clear clusters and splits a third.
    clustering.init_method, clustering.nredo = faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS, STARTS
    if k > MANY:
        clustering.init_method, clustering.nredo = faiss.ClusteringInitMethod_AFK_MC2, 1
    # Left alone, FAISS fits on a sample of 256 rows a cluster, and warns below 39.
    clustering.min_points_per_centroid, clustering.max_points_per_centroid = 1, len(points)
    clustering.train(points, index)
    return faiss.vector_to_array(clustering.centroids).reshape(k, -1)
