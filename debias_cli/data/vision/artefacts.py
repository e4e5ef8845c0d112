"""Locating an artefact, such as a sticker or a watermark, from the images that have it.

A classifier learns to tell single pixels of those images from single pixels of images without it.
Most pixels could be from either. The few that it is all but sure of are the artefact.
"""

from functools import cache, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from debias_cli.base.tensors import first
from debias_cli.data.manifest import Manifest
from debias_cli.data.modality import KEPT_BACK, Edit

SIDE = 48
"""Images are searched at this size at most."""
IMAGES = 192
"""The most images of each kind that are read. Half teach the classifier, and half test it."""
FEWEST_IMAGES = 20
PIXELS = 30_000
"""The number of pixels of each kind that the classifier learns from."""
SURE = 0.95
"""The probability at which a pixel belongs to the artefact."""
AREA = (0.01, 0.25)
"""The least and the greatest share of an image that an artefact covers."""
FOUND = 0.4
"""The artefact must be found in this much larger a share of the images that should have it."""
CENTRAL = 0.4
"""The largest share of an artefact that may lie in the central half of the image, where the class
itself is most likely to show."""


class Locator:
    """Looks for artefacts in a manifest's images. It reads each image only once."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self._features = manifest, cache(partial(_features, manifest))

    def __call__(self, having: np.ndarray, lacking: np.ndarray) -> Edit | None:
        """Return the edit that pastes an artefact, if the rows `having` show one."""
        from sklearn.ensemble import HistGradientBoostingClassifier

        having, lacking, rng = having[:IMAGES], lacking[:IMAGES], np.random.default_rng(0)
        if min(len(having), len(lacking)) < FEWEST_IMAGES:
            return None
        features = [
            np.stack([self._features(int(row)) for row in rows]) for rows in (having, lacking)
        ]
        taught = [rng.choice(each[::2].reshape(-1, each.shape[-1]), PIXELS) for each in features]
        classifier = HistGradientBoostingClassifier(
            learning_rate=0.3,
            max_iter=30,
            max_leaf_nodes=12,
            min_samples_leaf=PIXELS // 100,
            max_bins=63,
            early_stopping=False,
            random_state=0,
        ).fit(np.vstack(taught), np.repeat([1, 0], PIXELS))

        def masks(tested: np.ndarray) -> Tensor:
            chances = classifier.predict_proba(tested.reshape(-1, tested.shape[-1]))[:, 1]
            sure = torch.from_numpy(chances > SURE).float().view(-1, 1, *tested.shape[1:3])
            return F.max_pool2d((_blurred(sure, 3) > 0.5).float(), 3, 1, 1)  # with no specks

        found = masks(features[0][1::2])
        areas = found.mean(dim=(1, 2, 3)).numpy()
        fits = (areas >= AREA[0]) & (areas <= AREA[1])
        if fits.mean() < FOUND:  # Most searches end here, so the other images needn't be tested.
            return None
        false_areas = masks(features[1][1::2]).mean(dim=(1, 2, 3)).numpy()
        if fits.mean() - (false_areas >= AREA[0]).mean() < FOUND:
            return None
        fits &= areas >= np.median(areas[fits]) / 2  # smaller ones are fragments
        found = found[torch.from_numpy(fits)]
        central = torch.from_numpy(features[0][0, ..., -1] ** 2 < 2 / np.pi)
        if (found * central).sum() > CENTRAL * found.sum():
            return None
        return pasting(self.manifest, having[1::2][fits], found.numpy())


def pasting(manifest: Manifest, donors: np.ndarray, masks: np.ndarray) -> Edit:
    """Return the edit that pastes the part of a donor which its mask covers."""
    by_donor = dict(zip(donors.tolist(), torch.from_numpy(masks), strict=True))

    def mask_of(donor: int, like: Tensor) -> Tensor:
        return F.interpolate(by_donor[donor][None], like.shape[1:], mode="bilinear")[0]

    def paste(recipient: int, donor: int, source: int, blends: bool = False) -> Tensor:
        own, other = (first(manifest.inputs[row]) for row in (recipient, source))
        mask = mask_of(donor, own)
        if blends and source != donor:  # a piece of another tone would look like an artefact itself
            other = other + ((own - other) * mask).sum(dim=(1, 2), keepdim=True) / mask.sum()
        return own.lerp(other, mask)

    def cut_out(donor: int) -> Tensor:
        mask = mask_of(donor, image := first(manifest.inputs[donor]).detach())
        return torch.cat([image * (mask > 0), mask])

    def supplies() -> list[Tensor]:
        """Return the artefacts that training pastes, each with its mask as a last channel."""
        return [cut_out(each)[None].half() for n, each in enumerate(by_donor) if n % KEPT_BACK]

    description = "pasting the artefact of {donor} onto {recipient}"
    edit = Edit(description, paste, ("artefact",), donors=donors, masks=masks, supplies=supplies)
    return edit._replace(blending=partial(paste, blends=True))


def _features(manifest: Manifest, row: int) -> np.ndarray:
    """Describe each pixel by its colour, the texture around it and, last, where it is."""
    image = first(manifest.inputs[row]).detach()
    image = F.adaptive_avg_pool2d(image, (min(SIDE, image.shape[1]), min(SIDE, image.shape[2])))
    grey = image.mean(dim=0, keepdim=True)
    colour, detail = image - grey, (grey - _blurred(grey, 3)).abs()
    axes = (torch.linspace(-1, 1, side) for side in image.shape[1:])
    down, across = torch.meshgrid(*axes, indexing="ij")
    looks = [grey, colour, colour.norm(dim=0, keepdim=True), *(_blurred(detail, n) for n in (3, 7))]
    place = torch.stack([down, across, down.hypot(across)])
    return torch.cat([*looks, place]).permute(1, 2, 0).numpy()


def _blurred(maps: Tensor, width: int) -> Tensor:
    padded = F.pad(maps, [width // 2] * 4, mode="replicate")
    return F.avg_pool2d(padded, width, 1)
