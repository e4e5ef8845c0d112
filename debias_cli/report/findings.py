"""An audit in sentences and tables, which the terminal, Markdown and the page all show."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple

from debias_cli.auditing.findings import PEOPLE, Audit, Cell, Change, Finding
from debias_cli.auditing.ranking import LEADING, SWAP
from debias_cli.base.errors import listed
from debias_cli.base.options.settings import columns_among
from debias_cli.report import words
from debias_cli.report.naming import (
    attribute_names,
    edit_name,
    group_name,
    quoted_group,
    title,
    value_name,
)
from debias_cli.report.text import Name, Note, Table, percent, sentences, series, whole_percent

SOURCES = {
    "words": ("attribute described in words", "attributes described in words"),
    "file": ("file property", "file properties"),
    "column": ("column", "columns"),
    "text": ("word list or property of the texts", "word lists and properties of the texts"),
    "strings": ("repeated string", "repeated strings"),
    "terms": ("word that goes with a class", "words that go with a class"),
    "examples": ("attribute learned from a review", "attributes learned from a review"),
    "clusters": ("cluster of similar images", "clusters of similar images"),
}
ORIGINS = {
    "words": "An image-and-text model assigned the groups",
    "file": "The groups come from measuring the image files",
    "column": "The groups come from a column of the data",
    "text": "The groups come from searching and measuring the texts",
    "strings": "The groups come from searching the texts",
    "terms": "The groups come from searching the texts",
    "clusters": "The groups were inferred from the examples",
    "examples": "The groups were learned from the examples in the review",
}
OF_TEXTS = ("text", "strings", "terms")
SKIPPED = {
    "words": "the attributes in words",
    "file": "the file properties",
    "column": "some columns",
}
EVIDENCE = {
    "errors": "its errors on unseen examples",
    "margin": "its confidence",
    "edit": "edited examples",
    SWAP: "swaps of its words",
}
SOURCES_DIFFER = "the classes seem to come from different sources"
NEWS = {
    "new": "Unlike the baseline, the model depends on ",
    "grown": "The model depends more than the baseline did on ",
    "shrunk": "The model depends less than the baseline did on ",
    "gone": "Unlike the baseline, the model shows no dependence on ",
}
MOST_CELLS = 24
MOST_BARS = 8
MOST_WORDS = 20
REFUTED = 0.1
"""If an edit clearly flips less than this share more answers than its control does, the finding
may have the wrong name."""


def headline(audit: Audit) -> Note:
    if audit.verdict == "clear":
        return ["Clear: no shortcut was found."]
    if audit.verdict == "shortcut":
        names = attribute_names(each for each in audit.findings if each.confirmed)
        sources = f"{SOURCES_DIFFER}, and " * bool(audit.sources)
        return [f"Shortcut: {sources}the model relies on ", *names, "."]
    if audit.sources:
        return [f"Inconclusive: {SOURCES_DIFFER}, and the model may rely on that."]
    if not audit.findings:
        return ["Inconclusive: no shortcut was found, but one could have been missed."]
    name = attribute_names([first := audit.findings[0]])
    if first.slight and is_about_words(first):
        return ["Inconclusive: the model's answers depend a little on ", *name, "."]
    if first.evidence:
        doubt = ", but the data can't tell whether that is a shortcut."
        return ["Inconclusive: the model's answers depend on ", *name, doubt]
    doubt = ", but the data can't tell whether the model relies on it."
    return ["Inconclusive: the class is correlated with ", *name, doubt]


def context(audit: Audit) -> list[Note]:
    """Return what follows the headline: the classes' sources, and the news since a baseline."""
    return [note for note in (_sources(audit), _news(audit)) if note]


def _sources(audit: Audit) -> Note:
    if not audit.sources:
        return []
    first, others = audit.sources[0], [*dict.fromkeys(each.name for each in audit.sources)][1:]
    names = [[f"the {name}"] for name in others]
    return [
        f"The files' {first.name} alone tells ",
        Name(f'"{first.label}"'),
        f" from the other classes in {first.accuracy:.0%} of the training examples.",
        *([" The classes also differ in ", *series(names, MOST_BARS), "."] if names else []),
        " A model can then learn anything that differs between the sources, and validation "
        "examples from the same sources won't show it.",
    ]


def _news(audit: Audit) -> Note:
    if audit.since_baseline is None:
        return []
    notes = [
        [opening, *attribute_names(found), "."]
        for change, opening in NEWS.items()
        if (found := [each for each in audit.since_baseline if each.change == change])
    ]
    return sentences(*notes) or [
        "No finding is new since the baseline, and none has grown or gone."
    ]


def trends(audit: Audit) -> Table:
    def both(before: float | None, after: float | None) -> str:
        return "n/a" if before is after is None else " → ".join(map(whole_percent, (before, after)))

    rows = [
        [
            title(each),
            each.change,
            *map(both, astuple(each.baseline), astuple(each.model)),
        ]
        for each in audit.since_baseline or []
    ]
    note = (
        "Each cell has the baseline's figure and then the model's, on the same examples. The gap "
        "is the largest difference in accuracy within a class, and the flip rate is the share of "
        "right answers that an edit turns wrong."
    )
    estimates = " These figures are estimates." * any(
        e.estimated for e in audit.since_baseline or []
    )
    right = ["share of the margin", "gap", "flip rate"]
    return Table(
        "Since the baseline", ["finding", "change"], right, rows, notes=[[note, estimates]]
    )


def advice(audit: Audit) -> Note:
    """Say what to do next."""
    if audit.verdict == "shortcut":
        return ["Repair the model before you ship it, or collect more examples of the rare groups."]
    if audit.verdict == "clear":
        return [
            "Keep the checkpoint, since there is nothing to repair. If you suspect a particular "
            "shortcut, test it with --shortcut or --group."
        ]
    look = (
        "Look at each group's examples. If more than the class differs, accept the finding in a "
        "review, and it will be repaired."
    )
    return sentences(
        [Name(audit.reason)] if audit.reason else [],
        [look] if audit.findings else [],
        ["If you suspect a particular shortcut, test it with --shortcut or --group."],
    )


def is_detailed(audit: Audit, finding: Finding) -> bool:
    """Return whether it is shown in full, as the leading findings and the user's suspicions are."""
    return finding in audit.findings[:LEADING] or (
        finding.suspected and finding not in audit.ignored
    )


def status(audit: Audit, finding: Finding) -> str:
    if finding in audit.ignored:
        return "ignored in the review"
    accepted = ", accepted in the review" * bool(finding.decision)
    if finding in audit.findings:
        return ("confirmed" if finding.confirmed else "unconfirmed") + accepted
    return f"no evidence{accepted}" if finding in audit.cleared else "near miss"


def brief(finding: Finding) -> Note:
    """Give a finding's main figures in one sentence."""
    if is_about_words(finding):
        return _swap(finding)
    parts = [[f"accounts for {finding.reliance:.0%} of the model's margin"]]
    if finding.gap is not None:
        parts.append([f"has a gap of {100 * finding.gap:.0f} points"])
    if edit := finding.edit:
        flips = f"flips {edit.flipped:.0%} of the answers, against {edit.control:.0%} for a control"
        parts.append([f"has an edit that {flips}"])
    return ["It ", *series(parts, len(parts)), " (estimates)" * finding.estimated, "."]


def summary(finding: Finding) -> Note:
    """Say how the attribute goes with the class, and give the plainest evidence of reliance."""
    if is_about_words(finding):
        return _swap(finding)
    has_gap = "errors" in finding.evidence or not finding.edit
    plainest = _gap(finding) if has_gap else _edit(finding)
    return sentences(_correlation(finding), plainest, _swap(finding))


def is_about_words(finding: Finding) -> bool:
    """Return whether its evidence is how its words differ, and not whether a text has any."""
    return SWAP in finding.evidence and not {"errors", "edit"} & {*finding.evidence}


def tables(finding: Finding) -> list[Table]:
    """Return the tables of a finding's groups and of its words, as far as they are evidence."""
    groups = [] if is_about_words(finding) or is_absent(finding) else [cells(finding)]
    has_words = finding.swaps and (SWAP in finding.evidence or finding.suspected)
    return [*groups, *(words.tables(finding.swaps) if finding.swaps and has_words else ())]


def _swap(finding: Finding) -> Note:
    return words.summary(finding.swaps) if finding.swaps and SWAP in finding.evidence else []


def _doubt_of_words(finding: Finding) -> Note:
    if finding.slight:
        return ["That is too little to be repaired unasked. To repair it, accept it in a review."]
    return [] if finding.confirmed else ["But these words may be the class's own evidence."]


def account(finding: Finding) -> list[Note]:
    """Return the sentences that give the evidence on one finding, and say what to collect."""
    parts = [_correlation, _gap, _edit, _swap, _reliance, _similar, _collect]
    parts = [_swap, _doubt_of_words] if is_about_words(finding) else parts
    return [note for part in parts if (note := part(finding))]


def _correlation(finding: Finding) -> Note:
    """Say how common a value is in the class that has it most, and in the other classes."""
    totals = Counter[str]()
    for cell in finding.groups:
        totals[cell.label] += cell.training_samples

    def shares(cell: Cell) -> tuple[float, float]:
        alike = sum(each.training_samples for each in finding.groups if each.value == cell.value)
        own, size = cell.training_samples, totals[cell.label]
        return own / max(1, size), (alike - own) / max(1, totals.total() - size)

    # With two values the two classes' leads are equal, so the rarer value is the one to mention.
    cell = max(finding.groups, key=lambda c: (round(shares(c)[0] - shares(c)[1], 6), -shares(c)[0]))
    own, others = shares(cell)
    if is_absent(finding):
        return ["No text has one of these words."]
    return [
        f"In the training rows, {own:.0%} of the ",
        Name(f'"{cell.label}"'),
        " examples are ",
        Name(f'"{value_name(finding, cell.value)}"'),
        f", against {others:.0%} of the other examples.",
    ]


def is_absent(finding: Finding) -> bool:
    """Return whether it is a list of words that is in no text, and was tested by inserting them."""
    having = (cell for cell in finding.groups if cell.value == finding.values[-1])
    return finding.source == "text" and not any(e.training_samples or e.samples for e in having)


def _gap(finding: Finding) -> Note:
    worse, better = finding.compared
    if finding.gap is None or finding.interval is None:
        return []
    low, high = (f"{100 * end:z.0f}" for end in finding.interval)
    return [
        f"On validation examples, the model gets {worse.accuracy:.0%} of ",
        quoted_group(finding, worse.label, worse.value),
        f" right, against {better.accuracy:.0%} of ",
        quoted_group(finding, better.label, better.value),
        f". The gap is {100 * finding.gap:.0f} points (95% interval {low} to {high}).",
        " These figures are estimates." * finding.estimated,
    ]


def _edit(finding: Finding) -> Note:
    if not (edit := finding.edit):
        return []
    low, high = (f"{100 * end:.0f}" for end in edit.interval)
    is_refuted = edit.interval[1] < edit.control + REFUTED and finding.evidence
    return [
        "After ",
        edit_name(edit.description, finding, (cell.label for cell in finding.groups)),
        f", {edit.flipped:.0%} of {edit.samples} right answers turn wrong (95% interval {low} to "
        f"{high}). After a similar edit that keeps the attribute, {edit.control:.0%} do.",
        " So the model may rely on something else that these examples share." if is_refuted else "",
    ]


def _reliance(finding: Finding) -> Note:
    share = (
        f"The attribute accounts for {finding.reliance:.0%} of the model's margin, which is how "
        "far the right class's logit leads the next"
    )
    if not finding.evidence:
        return [f"{share}. No test shows beyond chance that the model relies on it."]
    tests = "".join(series([[EVIDENCE[kind]] for kind in finding.evidence], len(EVIDENCE)))
    shown = f"{share}. The model's reliance shows in {tests}."
    if finding.confirmed:
        return [shown]
    if finding.slight:
        mild = (
            " But it has no strong tie to the class, and costs no group most of its margin, so a "
            "repair could lose more than it gains. To repair it anyway, accept it in a review."
        )
        return [shown, mild]
    if finding.apart_from_class:
        return [shown, " But neither unseen examples nor edited ones confirm it."]
    why = ", since it doesn't divide every class into two distinct kinds of example"
    doubt = (
        f" But this may be the class's own evidence{'' if finding.source in OF_TEXTS else why}. "
        "Look at the examples before you treat it as a shortcut."
    )
    return [shown, doubt]


def _similar(finding: Finding) -> Note:
    opening = "These attributes divide the examples in much the same way: "
    return [opening, Name(listed(finding.similar)), "."] if finding.similar else []


def _collect(finding: Finding) -> Note:
    wanted = [
        [f"{each.need - each.have} of ", quoted_group(finding, each.label, each.value)]
        for each in finding.collect
    ]
    opening = "To measure the rare groups, collect more validation examples: about "
    return [opening, *series(wanted, len(wanted)), "."] if wanted else []


def caveats(finding: Finding) -> list[Note]:
    estimate = ", and the figures are estimates" if finding.estimated else ""
    notes: list[Note] = [[f"{ORIGINS[finding.source]}{estimate}."]]
    return notes + ([[PEOPLE]] if finding.personal else [])


def shown_cells(finding: Finding) -> list[Cell]:
    """Return the groups to list. If there are many, those of the class with the largest gap."""
    cells, label = finding.groups, finding.compared[0].label
    if len(cells) > MOST_CELLS:
        cells = [c for c in cells if c.label == label and (c.samples or c.training_samples)]
    return cells[:MOST_CELLS]


def charted_cells(finding: Finding) -> list[Cell]:
    """Return the groups to chart. If there are many, the least accurate of those with images."""
    if len(finding.groups) <= MOST_BARS:
        return finding.groups
    scored = [cell for cell in finding.groups if cell.samples]
    return sorted(scored, key=lambda cell: cell.accuracy or 0)[:MOST_BARS]


def cells(finding: Finding) -> Table:
    shown = shown_cells(finding)
    rows = [
        [
            Name(group_name(finding, cell.label, cell.value)),
            f"{cell.training_samples:,}",
            f"{cell.samples:,}",
            percent(cell.accuracy),
        ]
        for cell in shown
    ]
    notes = caveats(finding)
    notes += [["--json has every group."]] if len(shown) < len(finding.groups) else []
    worse = finding.compared[0]
    bold = shown.index(worse) if worse in shown and worse.samples else -1
    right = ["training examples", "validation examples", "accuracy"]
    return Table(
        "", ["estimated group" if finding.estimated else "group"], right, rows, bold, notes
    )


def ranked(audit: Audit) -> Table:
    rows = []
    every = *audit.findings, *audit.near_misses, *audit.cleared
    for finding in every:
        gap = (
            "n/a"
            if finding.gap is None
            else f"{100 * finding.gap:.0f}{' (est.)' * finding.estimated}"
        )
        rows.append(
            [
                title(finding),
                Name(listed((value_name(finding, each) for each in finding.values), 4)),
                status(audit, finding),
                f"{finding.association:.2f}",
                f"{finding.reliance:.0%}",
                gap,
            ]
        )
    notes: list[Note] = [
        [
            "The association with the class is Cramér's V, from 0 to 1. The reliance is the share "
            "of the model's margin that the attribute accounts for. The gap is the largest "
            "difference in accuracy within a class, in points."
        ]
    ]
    notes += [[PEOPLE]] if any(each.personal for each in every) else []
    left, right = ["attribute", "values", "status"], ["association", "reliance", "gap"]
    return Table("Every attribute that stood out", left, right, rows, notes=notes)


def has_more(audit: Audit) -> bool:
    """Return whether the table of `ranked` lists more than a single finding."""
    return len(audit.findings) > 1 or bool(audit.near_misses or audit.cleared)


def coverage(audit: Audit) -> list[Note]:
    """Say what was checked, and how small a shortcut could have been missed."""
    counts = [[f"{n} {SOURCES[source][n != 1]}"] for source, n in audit.checked.items() if n]
    images = f"{audit.training_samples:,} training and {audit.validation_samples:,} validation"
    images = f"{audit.validation_samples:,}" if audit.unseen else images
    every = ", all of which count as validation examples" * audit.unseen
    checked = ["The audit checked ", *(series(counts, len(counts)) or ["nothing"])]
    if not audit.validation_samples:
        limit = (
            "There is no validation split, so the evidence comes from training examples and from "
            "edits. To measure the model's accuracy on each group, give --val, or --unseen if it "
            "wasn't trained on DATA."
        )
    elif audit.smallest_gap is None:
        limit = (
            "There are too few validation examples to confirm a gap in accuracy for a rare group."
        )
    else:
        limit = (
            f"It could miss a gap in accuracy of under about {100 * audit.smallest_gap:.0f} "
            "points, for a group that has a tenth of the examples."
        )
    skipped: list[Note] = [
        [f"It skipped {SKIPPED[source]}, because ", Name(why), "."]
        for source, why in audit.skipped.items()
    ]
    return [[*checked, f", for {images} examples{every}."], *_inserted(audit), *skipped, [limit]]


def _inserted(audit: Audit) -> list[Note]:
    """Say which words were tested: those of a short list, and the number of a long one's."""
    inserted: list[Note] = [
        [Name(listed((f'"{word}"' for word in own), MOST_WORDS))]
        if len(own) <= MOST_WORDS
        else [f"the {len(own):,} words of ", Name(f'"{name}"')]
        for name, own in audit.inserted_words.items()
    ]
    swapped: list[Note] = [[Name(f'"{each.name}"')] for each in audit.compared_words]
    openings = (
        "It tested these words one by one, by inserting them into texts: ",
        "It tested the words of these lists against each other: ",
    )
    return [
        [opening, *series(lists, len(lists)), "."]
        for opening, lists in zip(openings, (inserted, swapped), strict=True)
        if lists
    ]


def scope(audit: Audit) -> list[Note]:
    """Return the `coverage`, and the attributes that were left out."""
    left_out = "These attributes were left out, because they only restate the class: "
    restating = [[left_out, Name(listed(audit.restating)), "."]] if audit.restating else []
    return [*coverage(audit), *restating]


def class_words(audit: Audit) -> Table:
    """Return the words that are most tied to each class. The table has no rows for images."""
    rows = [[Name(label), Name(", ".join(own))] for label, own in audit.class_words.items()]
    judge = (
        "Judge these words yourself, since most are the class's proper evidence. To test any that "
        'should not matter, give --shortcut "words:A,B".'
    )
    return Table(
        "", ["class", "the words that are most tied to it"], [], rows[:MOST_BARS], notes=[[judge]]
    )


def gates(audit: Audit) -> list[Note]:
    notes: list[Note] = []
    for gate in audit.gates:
        limit = f"{100 * gate.threshold:g} points"
        if gate.reason:
            notes.append(["--max-gap is INCONCLUSIVE. ", Name(gate.reason)])
        elif gate.bound is None:
            cost = f"a confirmed shortcut costs {100 * (gate.value or 0):.0f} points of accuracy"
            notes.append(
                [f"--max-gap FAILED: {cost} on real or edited examples, which is over {limit}."]
            )
        else:
            bound = (
                "For the attributes that go with a class, the validation examples rule out a gap "
                f"of over {math.ceil(round(100 * gate.bound, 6))} points."
            )
            notes.append([f"--max-gap passed: no gap of over {limit} was found. {bound}"])
    return notes


def grown(changes: Sequence[Change]) -> list[Note]:
    return [
        [
            "The repair has made the model rely on ",
            *attribute_names([change]),
            ". Its estimated accuracy on ",
            quoted_group(change, change.label, change.worse),
            f" went from {percent(change.before[0])} to {percent(change.after[0])}, against "
            f"{percent(change.after[1])} on ",
            quoted_group(change, change.label, change.better),
            f". {PEOPLE}" if change.personal else ".",
        ]
        for change in changes
        if change.before and change.after
    ]


def repair_options(audit: Audit) -> list[str]:
    """Return the options that name the findings which a repair wouldn't find by itself.

    A repair that is given any takes only those, so the first finding is then named too.
    """
    ordered = [each for each in audit.findings if not each.decision]
    named = [each for each in ordered if each.suspected]
    if named or any(each.source == "column" for each in ordered[:1]):
        named.insert(0, ordered[0])
    options = []
    for shortcut in dict.fromkeys(each.shortcut for each in named if each.shortcut):
        columns = columns_among([shortcut])
        options += ["--group", *columns] if columns else ["--shortcut", shortcut]
    return options
