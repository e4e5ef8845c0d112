"""Matching labels to ImageNet's classes, which each have a WordNet id and several names."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

import timm

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.spelling import bare

CLASSES, AGREEING = 1000, 0.9
"""Only the share AGREEING of names must match, because published lists differ in a few."""


def synsets() -> list[str]:
    return timm.data.ImageNetInfo().label_names()


def descriptions() -> list[str]:
    return timm.data.ImageNetInfo().label_descriptions(detailed=False)


def is_imagenet(classes: Sequence[str]) -> bool:
    if len(classes) != CLASSES:
        return False
    return sum(index in meanings(name) for index, name in enumerate(classes)) >= AGREEING * CLASSES


def meanings(label: str) -> list[int]:
    """Return the indices of the ImageNet classes that the label could mean."""
    synset = re.search(r"n\d{8}", label.lower())
    return _names().get(bare(synset[0] if synset else label), [])


def indices(labels: Collection[str]) -> dict[str, int | None]:
    found = {label: meanings(label) for label in labels}
    for label, each in found.items():
        if len(each) > 1:
            choices = listed(f"{synsets()[index]} ({descriptions()[index]})" for index in each)
            raise DebiasError(
                f"The label {label!r} matches several of ImageNet's classes. Replace it with one "
                f"of these ids: {choices}."
            )
    return {label: each[0] if each else None for label, each in found.items()}


@cache
def _names() -> dict[str, list[int]]:
    found = defaultdict(list)
    for index, (synset, names) in enumerate(zip(synsets(), descriptions(), strict=True)):
        for name in {synset, *map(bare, [names, *names.split(",")])}:
            found[name].append(index)
    return found
