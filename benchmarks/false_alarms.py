"""How often an audit confirms a shortcut in simulated data, with and without one.

python benchmarks/false_alarms.py --draws 400

Each draw has 6,000 rows of two classes, of which 800 are sampled as an audit samples them. Ten
attributes are tied to the class, and a model's margin depends on the first by the given reliance.
"""

import argparse

import numpy as np
from harness import show

from debias_cli.auditing.evidence import Evidence, Outcomes
from debias_cli.auditing.ranking import Lead, counted, rank
from debias_cli.data.attribute import Attribute
from debias_cli.data.sample import Sample

ROWS, SAMPLED, ATTRIBUTES = 6000, 800, 10
CASES = {
    "independent images": {},
    "one class of a tenth": {"rare": 0.1},
    "attributes that 2% of the rows break": {"follows": 0.98},
    "ten images of each subject": {"images": 10},
    "no validation split": {"unseen": 0},
    "a class that is mostly wrong, and few rows that break": {"hardness": 1.5, "follows": 0.98},
}


def is_confirmed(
    rng: np.random.Generator,
    reliance: float,
    rare: float = 0.5,
    follows: float = 0.8,
    images: int = 1,
    unseen: float = 0.2,
    hardness: float = 0,
) -> bool:
    subjects, count = np.arange(ROWS) // images, ROWS // images
    labels, validating = ((rng.random(count) < share)[subjects] for share in (rare, unseen))
    labels, breaks = 1 * labels, (rng.random((ATTRIBUTES, count)) > follows)[:, subjects]
    noise = 0.6 - rng.gamma(2, 0.3, count)[subjects] + rng.normal(0, 0.3, ROWS)  # skewed
    margins = 1 - 2 * reliance * breaks[0] - hardness * labels + noise
    outcomes = Outcomes(labels, margins > 0, margins, ~validating, validating, subjects)
    rows, weights = Sample.of(4 * validating + 2 * labels + (margins > 0), SAMPLED, rng)
    attributes = (
        Attribute(str(number), "words", ["a", "b"], rows, (labels ^ each)[rows], weights)
        for number, each in enumerate(breaks)
    )
    leads = counted([Lead(Evidence(each, outcomes), is_apart=True) for each in attributes])
    return any(each.is_confirmed for each in rank(leads).findings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=400)
    draws, rng, table = parser.parse_args().draws, np.random.default_rng(0), []
    for name, case in CASES.items():
        shares = (
            np.mean([is_confirmed(rng, reliance, **case) for _ in range(draws)])
            for reliance in (0, 0.15, 0.3)
        )
        table.append([name, *(f"{share:.1%}" for share in shares)])
    show("Audits that confirm a shortcut", ("data", "no reliance", "15%", "30%"), table)
