"""The model card. It holds no path, no time, and no value from the data but class names."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from debias_cli.auditing.findings import PEOPLE, Change
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.evaluation.selection.summary import CandidateSummary
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.report import harm
from debias_cli.report.findings import grown
from debias_cli.report.markdown import as_markdown, as_sentence, verdict_markdown
from debias_cli.report.record import Breakdown, RepairRecord
from debias_cli.report.text import Name, visible
from debias_cli.report.verdict import verdict_on

CARD = "README.md"

_TEMPLATE = """\
---
pipeline_tag: {task}
tags: [debias]
---

# {title}

{verdict}

## Use

```python
{loading}
```

{method}These are the architecture, the classes in the order of the outputs, the preprocessing
and the repair's settings:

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
- Pruned weights are stored as zeros. Zeros make the file no smaller and the model no
  faster.{smaller}
"""
_SMALLER = {
    "channels": " Here they are whole channels, which `../deploy/model.pt2` leaves out.",
    "2:4": " Here they are two of every four weights, which sparse tensor cores can skip.",
}
_BGR = "\n# The model takes blue first (BGR), so swap red and blue before any other step."
_FROM_DATA = ("file", "column", "strings", "terms")
_NUMBERED = "Values from the data are numbered here, for privacy. The run's report.html names them."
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
    repair: RepairRecord,
    checkpoint: Checkpoint,
    settings: Mapping[str, Any],
    summary: str,
    pixel_range: str | None,
) -> str:
    """Return the card. `summary` is a sentence on what the exported model's method does."""
    repair, exported = _without_values(repair), repair.candidates[repair.selected]
    title, method = "Unchanged checkpoint", ""
    if repair.selected != ORIGINAL:
        title = "Classifier exported by debias"
        method = (
            f"The method `{exported.method}` made this model. "
            f"{summary} Of the weights in its convolution and "
            f"linear layers, apart from the head, {exported.sparsity:.1%} are zero.\n\n"
        )
    form, preprocessing = checkpoint.model.format, checkpoint.model.preprocessing
    details: dict[str, Any] = {"architecture": form.architecture, "classes": checkpoint.outputs}
    details |= {"multi_label": True} if checkpoint.task.multi_label else {}
    details |= {**(checkpoint.modality.preprocessing_steps() or {}), **settings}
    details |= {"pixel_range": pixel_range} if pixel_range else {}
    # In an indented block, as JSON, no class name can become markup.
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in details.items())
    table = harm.by_class(repair.classes, repair.calibration)
    harms = [*harm.notes(repair.classes, {}), *grown(repair.grown)]
    verdict = [verdict_markdown(verdict_on(repair))]
    verdict += [_NUMBERED] if any(each.source in _FROM_DATA for each in repair.by_group) else []
    verdict += [PEOPLE] if any(each.personal for each in repair.by_group) else []
    inferred = as_sentence([_INFERRED, Name(repair.scoring_groups), "."])
    flattered = "\nThe checkpoint may have been trained on these rows, which would flatter it."
    return _TEMPLATE.format(
        task=checkpoint.modality.task,
        title=title,
        verdict="\n\n".join(verdict),
        method=method,
        scoring=_FOLDED if exported.cross_validated else _READ_BACK,
        labels=_LABELLED if exported.labels else _SELECTED if repair.select_group else _UNLABELLED,
        groups=_TRUE if repair.select_group else inferred,
        classes=as_markdown(replace(table, notes=[*harms, *table.notes])),
        smaller=_SMALLER.get(settings.get("pattern", ""), ""),
        loading=form.loading + (_BGR if preprocessing and preprocessing.bgr else ""),
        details="\n".join(f"    {visible(line)}" for line in lines),
        rows="\n".join(_row(n, c, n == repair.selected) for n, c in repair.candidates.items()),
        caveat=flattered if repair.held_out else "",
    )


def _without_values(repair: RepairRecord) -> RepairRecord:
    """Replace each value that comes from the data, such as a hospital's name, with a number."""

    def hidden(attribute: Breakdown | Change, value: str) -> str:
        is_from_data = attribute.source in _FROM_DATA
        return f"value {attribute.values.index(value) + 1}" if is_from_data else value

    by_group = [
        replace(
            each,
            name="word of the texts" if each.source == "terms" else each.name,
            groups=[replace(g, value=hidden(each, g.value)) for g in each.groups],
        )
        for each in repair.by_group
    ]
    changes = [
        replace(each, worse=hidden(each, each.worse), better=hidden(each, each.better))
        for each in repair.grown
    ]
    return replace(repair, by_group=by_group, grown=changes)


def _row(name: str, candidate: CandidateSummary, exported: bool) -> str:
    scores = candidate.validation
    return (
        f"| `{name}`{' (exported)' if exported else ''} | {scores.accuracy:.1%} "
        f"| {scores.estimated_mean_group_accuracy:.1%} "
        f"| {scores.estimated_worst_group_accuracy:.1%} |"
    )
