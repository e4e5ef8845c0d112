"""The model card. It holds no path, no time, and no value from the data but class names."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from debias_cli.auditing.findings import Change
from debias_cli.export.repair import Repair
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.report import harm
from debias_cli.report.findings import edited, grown, repaired
from debias_cli.report.markdown import as_markdown, as_sentence
from debias_cli.report.text import Name, points, visible
from debias_cli.selection.choice import ORIGINAL, UNPROVEN
from debias_cli.selection.summary import CandidateSummary
from debias_cli.store.migrations import STORED_METHODS

CARD = "README.md"

_TEMPLATE = """\
---
pipeline_tag: image-classification
tags: [debias]
---

# {title}

{verdict}
{shortcuts}
## Use

```python
{loading}
```

The architecture, the classes in the outputs' order, the preprocessing and the repair's settings:

{details}

## Validation scores

{scoring}

| model | accuracy | mean group (estimate) | worst group (estimate) |
|---|--:|--:|--:|
{rows}

{labels}

{groups}{caveat}

{classes}

## Limits

- Measure the worst group on test data with true groups before you rely on this model.
- A repair usually costs some accuracy on data as biased as the training set.
  {change}
- Zeros make the file no smaller and the model no faster.{smaller}
"""
_SMALLER = {
    "channels": " They are whole channels, which `../deploy/model.pt2` does without.",
    "2:4": " They are two of each four, which a runtime for sparse tensor cores can use.",
}
_BGR = "\n# It takes blue first: swap red and blue in each image, before any other step."
_READ_BACK = "The exported model's figures come from this folder's weights, read back from disk."
_FOLDED = "The exported model learned from these rows, so its figures are cross-validated."
_UNLABELLED = "This model learned from no group labels, and none were used to select it."
_LABELLED = "This model learned from the true groups or environments that its settings name."
_SELECTED = "This model learned from no group labels. Those of the validation rows selected it."
_INFERRED = "The group figures are estimates: their groups are "
_TRUE = """\
The group figures are over true groups. They are estimates all the same, since these rows chose the
model."""


def model_card(
    repair: Repair,
    checkpoint: Checkpoint,
    settings: Mapping[str, Any],
    groups: str,
    pixel_range: str | None,
) -> str:
    exported = repair.candidates[repair.selected]
    if repair.selected == ORIGINAL:
        title = "Unchanged checkpoint"
        verdict = "No repair by `debias` beat the checkpoint, so these are its own weights."
    else:
        title = "Image classifier repaired by debias"
        verdict = (
            f"The method `{exported.method}` {'pruned' if exported.masked else 'changed'} this "
            f"model. {STORED_METHODS[exported.method].summary} Of its convolution and linear "
            f"weights, the head's aside, {exported.sparsity:.1%} are zero."
        )
        if repair.objections.get(repair.selected) == UNPROVEN:
            verdict += (
                " Its gain is unproven: the validation rows can't tell it from the checkpoint."
            )
    form, preprocessing = checkpoint.model.format, checkpoint.model.preprocessing
    details: dict[str, Any] = {"architecture": form.architecture, "classes": checkpoint.outputs}
    details |= {"multi_label": True} if checkpoint.task.multi_label else {}
    details |= {**(preprocessing.to_dict() if preprocessing else {}), **settings}
    details |= {"pixel_range": pixel_range} if pixel_range else {}
    # In an indented block, as JSON, no class name can become markup.
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in details.items())
    table = harm.by_class(repair.classes, repair.calibration)
    harms = [*harm.notes(repair.classes, {}), *grown(_without_values(repair.grown))]
    harms += edited([replace(each, description="an edit") for each in repair.edits])
    shortcuts = repaired(_without_values(repair.shortcuts))
    inferred = as_sentence([_INFERRED, Name(groups), "."])
    flattered = "\nThe checkpoint was trained on these rows, which flatters its figures."
    return _TEMPLATE.format(
        title=title,
        verdict=textwrap.fill(verdict, 100),
        shortcuts=f"\n{as_markdown(shortcuts)}\n" if repair.shortcuts else "",
        scoring=_FOLDED if exported.cross_validated else _READ_BACK,
        labels=_LABELLED if exported.labels else _SELECTED if repair.select_group else _UNLABELLED,
        groups=_TRUE if repair.select_group else inferred,
        change="With no validation split, that couldn't be measured here."
        if repair.held_out
        else f"Here the validation accuracy changed by {points(-repair.accuracy_drop)} points.",
        classes=as_markdown(replace(table, notes=[*harms, *table.notes])),
        smaller=_SMALLER.get(settings.get("pattern", ""), ""),
        loading=form.loading + (_BGR if preprocessing and preprocessing.bgr else ""),
        details="\n".join(f"    {visible(line)}" for line in lines),
        rows="\n".join(_row(n, c, n == repair.selected) for n, c in repair.candidates.items()),
        caveat=flattered if repair.held_out else "",
    )


def _without_values(changes: Sequence[Change]) -> list[Change]:
    """Hide the values that come from the data, such as a hospital's name. Words are not its own."""
    return [
        each
        if each.source == "words"
        else replace(each, worse="worst value", better="its best value")
        for each in changes
    ]


def _row(name: str, candidate: CandidateSummary, exported: bool) -> str:
    scores = candidate.validation
    return (
        f"| `{name}`{' (exported)' if exported else ''} | {scores.accuracy:.1%} "
        f"| {scores.estimated_mean_group_accuracy:.1%} "
        f"| {scores.estimated_worst_group_accuracy:.1%} |"
    )
