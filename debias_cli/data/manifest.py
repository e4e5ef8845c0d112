"""A data set as rows: an input, a label, a split, and any attributes that were asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from debias_cli.errors import DebiasError
from debias_cli.runtime import random_stream

TRAIN, VAL, TEST = "train", "val", "test"
HELD_OUT_SHARE = 0.2


class Inputs(Protocol):
    def __getitem__(self, row: int) -> Tensor: ...


@dataclass(frozen=True)
class Manifest:
    inputs: Inputs
    paths: list[str]
    labels: np.ndarray
    """Indices of the model's outputs."""
    splits: np.ndarray
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)
    units: np.ndarray | None = None
    """Numbers from 0 with no gap, each shared by the rows of one image, lesion or patient."""
    kept: dict[int, Tensor] | None = None
    """For rows that are read again and again: those that `load` has kept."""
    loaders: dict[tuple[int, str], list[Any]] = field(default_factory=dict, compare=False)
    """Those that `load` has idle."""

    def __len__(self) -> int:
        return len(self.paths)

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)


def rank_within(
    groups: np.ndarray, rng: np.random.Generator, priority: np.ndarray | int = 0
) -> np.ndarray:
    """Each row's place, from 0, in its own group: lowest priority first, and ties shuffled."""
    order = np.lexsort((priority + rng.random(len(groups)), groups))
    ranks = np.empty(len(groups), dtype=np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def hold_out(manifest: Manifest, seed: int) -> Manifest:
    """Make a fifth of each class's units the validation split; one or two units give none."""
    units = np.arange(len(manifest)) if manifest.units is None else manifest.units
    # A unit of several classes counts for its rarest, which is the one that a split could miss.
    rarest_first = np.argsort(np.bincount(manifest.labels)[manifest.labels], kind="stable")
    _, firsts = np.unique(units[rarest_first], return_index=True)
    labels = manifest.labels[rarest_first[firsts]]
    quota = np.round(np.bincount(labels) * HELD_OUT_SHARE)
    held = rank_within(labels, random_stream(seed, "hold out")) < quota[labels]
    if not held.any():
        raise DebiasError(
            "There is no validation split, and no class has the three images (or lesions, or "
            "patients) needed to hold one out. Add images, or give a validation set with --val."
        )
    return replace(manifest, splits=np.where(held[units], VAL, TRAIN))


def folds_by_subject(subjects: np.ndarray, strata: np.ndarray, count: int) -> np.ndarray:
    """Each row's fold. Subjects are dealt out in turn, by the stratum of their first row."""
    _, firsts, places = np.unique(subjects, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(strata[firsts], kind="stable")) % count)[places]
