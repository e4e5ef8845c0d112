"""The model card. It holds no path or time, so equal runs give equal cards."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

from debias_cli.methods.registry import METHODS
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.pipeline.results import ORIGINAL, Candidate, Repair

CARD = "README.md"

_TEMPLATE = """\
---
pipeline_tag: image-classification
tags: [debias]
---

# {title}

{verdict}

## Use

```python
{loading}
```

The architecture, the classes in the outputs' order, the preprocessing and the repair's settings:

{details}

## Validation scores

The exported model's figures come from this folder's weights, read back from the file.

| model | accuracy | mean group (estimate) | worst group (estimate) |
|---|--:|--:|--:|
{rows}

No group labels were used, to train or to select. The group figures are estimates: their groups are
each class's rows where a probe on an early layer is right, and those where it is wrong.{caveat}

## Limits

- Measure the worst group on test data with true groups before you rely on this model.
- A repair usually costs some accuracy on data as biased as the training set.
- Zeros make the file no smaller and the model no faster.
"""


def model_card(repair: Repair, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> str:
    exported = repair.candidates[repair.selected]
    if repair.selected == ORIGINAL:
        title = "Unchanged checkpoint"
        verdict = "No repair by `debias` beat the checkpoint, so these are its own weights."
    else:
        title = "Image classifier repaired by debias"
        verdict = (
            f"The method `{exported.method}` pruned this model to lean less on shortcuts: "
            f"{exported.sparsity:.1%} of its convolution and linear weights, the head's aside, are "
            f"zero. {METHODS[exported.method].summary}"
        )
    form, preprocessing = checkpoint.model.form, checkpoint.model.preprocessing
    details: dict[str, Any] = {"architecture": form.architecture, "classes": checkpoint.classes}
    details |= {**(preprocessing.to_dict() if preprocessing else {}), **settings}
    # In an indented block, as JSON, no class name can become markup.
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in details.items())
    flattered = "\nThe checkpoint was trained on these rows, which flatters its figures."
    return _TEMPLATE.format(
        title=title,
        verdict=textwrap.fill(verdict, 100),
        loading=form.loading,
        details="\n".join(f"    {line}" for line in lines),
        rows="\n".join(_row(n, c, n == repair.selected) for n, c in repair.candidates.items()),
        caveat=flattered if repair.held_out else "",
    )


def _row(name: str, candidate: Candidate, exported: bool) -> str:
    scores = candidate.validation
    return (
        f"| `{name}`{' (exported)' if exported else ''} | {scores.accuracy:.1%} "
        f"| {scores.estimated_mean_group_accuracy:.1%} "
        f"| {scores.estimated_worst_group_accuracy:.1%} |"
    )
