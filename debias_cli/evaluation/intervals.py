"""95% intervals for an accuracy, and for its change on the same images."""

import math
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def wilson(right: int, total: int) -> tuple[float, float]:
    centre = (right + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(right * (total - right) / total + Z**2 / 4) / (total + Z**2)
    return (centre - half if right else 0.0, centre + half if right < total else 1.0)


def paired(gained: int, lost: int, total: int) -> tuple[float, float]:
    """Bonett and Price's interval. Only images on which the two models disagree tell them apart."""
    up, down = (gained + 1) / (total + 2), (lost + 1) / (total + 2)
    half = Z * math.sqrt((up + down - (up - down) ** 2) / (total + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half)
