"""Spherical k-means by FAISS. This module must not import torch: see `kmeans`."""

import sys
from dataclasses import dataclass

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

ITERATIONS = 25


@dataclass(frozen=True)
class Assignment:
    clusters: np.ndarray
    device: str
    """Where FAISS ran."""


def kmeans(
    points: np.ndarray,
    fit_rows: np.ndarray,
    k: int,
    seed: int,
    gpu: int | None = None,
    isolate: bool = sys.platform == "darwin",
) -> Assignment:
    """Fit on `fit_rows` and assign every row, on that GPU if FAISS can use it.

    `isolate` runs FAISS in a process of its own: on macOS its OpenMP runtime and torch's can't
    share one.
    """
    if isolate:
        with ProcessPoolExecutor(max_workers=1) as pool:
            return pool.submit(kmeans, points, fit_rows, k, seed, gpu, False).result()

    import faiss

    points = np.array(points, dtype=np.float32, order="C")
    faiss.normalize_L2(points)
    index, device = faiss.IndexFlatIP(points.shape[1]), "cpu"
    if gpu is not None and gpu < faiss.get_num_gpus():
        resources = faiss.StandardGpuResources()
        index, device = faiss.index_cpu_to_gpu(resources, gpu, index), f"cuda:{gpu}"
    clustering = faiss.Clustering(points.shape[1], k)
    clustering.niter, clustering.spherical, clustering.seed = ITERATIONS, True, seed % 2**31
    # Left alone, FAISS fits on a sample of 256 rows a cluster, and warns below 39.
    clustering.min_points_per_centroid, clustering.max_points_per_centroid = 1, len(fit_rows)
    clustering.train(points[fit_rows], index)
    return Assignment(index.search(points, 1)[1][:, 0], device)
