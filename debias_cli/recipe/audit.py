"""The steps of the audit: its sample, its search, each of its edits, and its groups."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from debias_cli.auditing import sampling
from debias_cli.auditing.editing import Editing
from debias_cli.auditing.encoding import Encoding
from debias_cli.auditing.groups import RULES, bias_table, undecided
from debias_cli.auditing.named import everywhere, groups_of
from debias_cli.auditing.review.parsing import read_review
from debias_cli.auditing.review.shortcut import REPAIR, Shortcut
from debias_cli.auditing.search import Search, search, with_columns
from debias_cli.auditing.trends import trends
from debias_cli.auditing.verdict import Audited, Auditor, judge
from debias_cli.auditing.vocabulary import Vocabulary
from debias_cli.base import files
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.settings import NO_ENCODER, Settings
from debias_cli.base.packing import fingerprint, packed, unpacked
from debias_cli.base.runtime import Runtime
from debias_cli.data.attribute import Attribute
from debias_cli.data.groups.groups import Groups
from debias_cli.data.modality import WordEncoder
from debias_cli.data.sample import budget, first_budget
from debias_cli.evaluation.columns import column_cells
from debias_cli.models.inputs.opening import as_path
from debias_cli.recipe.store import names, upgrade
from debias_cli.recipe.store.folder import Made, RunFolder, Step
from debias_cli.recipe.store.record import Result
from debias_cli.recipe.store.seen import digests_seen
from debias_cli.recipe.store.workspace import Workspace

log = logging.getLogger(__name__)
T = TypeVar("T")

FIRST = " first"
"""What ends the inputs of the step "audit" while its sample is the first, small one."""
EDIT = "edit-"
"""What starts the name of the step of each edit trial."""


def find_groups(workspace: Workspace, asked: Settings, runtime: Runtime) -> None:
    """Audit the checkpoint, and store the groups that the findings give, unless that is done.

    The audit reads no column of the table, and none of the user's --shortcut options.
    """
    folder = workspace.folder
    sample(workspace, asked, runtime)

    def step() -> Step:
        return Step("groups", ["cluster"], inputs=_audit_key(folder), digests=of_review(workspace))

    if not folder.is_current(step()):
        audited = audit(workspace, runtime)  # which may enlarge the sample, and so change the step
        titles, table = bias_table(audited, _seed(folder))
        contents = {} if table is None else {names.GROUPS: files.as_csv(table)}
        folder.step(step(), lambda _: Made(contents, Result(shortcuts=titles, probed=not titles)))


def named_groups(workspace: Workspace, runtime: Runtime, shortcuts: Sequence[str]) -> Groups | None:
    """Return the groups of the shortcuts that the user has named or accepted, if there are any.

    Those of --shortcut replace the audit's own findings, and a review's are added to them.
    """
    if not (shortcuts or workspace.review.accepted):
        return None
    encoded = encoding(workspace, runtime)
    reviewed = _reviewed(workspace, encoded)
    found = [each.everywhere for each in reviewed if each.everywhere.decision == REPAIR]
    found += [everywhere(encoded.outputs, encoded.reader.read(Shortcut.of(s))) for s in shortcuts]
    if workspace.shortcuts and not shortcuts:
        found += undecided(judge(auditor(workspace, runtime), ()))
    return groups_of(workspace.rows, found)


def of_review(workspace: Workspace) -> list[str]:
    """Return a digest of the review's decisions and of its columns, or nothing without a review."""
    path = workspace.folder.file(names.DECISIONS)
    columns = [each.column for each in workspace.review.shortcuts if each.column]
    cells = (
        [each.tolist() for each in column_cells(workspace.rows, columns).values()]
        if columns
        else []
    )
    return [fingerprint(files.checksum(path), cells)] if path.exists() else []


class _Reviewed(NamedTuple):
    """An entry's attribute: in the audit's sample, and in every row."""

    sampled: Attribute
    everywhere: Attribute


def _reviewed(workspace: Workspace, encoded: Encoding) -> list[_Reviewed]:
    """Read each of the review's entries in the data, unless that is done."""
    folder, review = workspace.folder, encoded.review
    if not review.shortcuts:
        return []
    examples = [encoded.catalogue.located(each, review.digests) for each in review.shortcuts]

    def make() -> list[_Reviewed]:
        found = [*map(encoded.reader.read, review.shortcuts, examples)]
        is_opaque = workspace.checkpoint.is_opaque  # it has no features, and is never repaired
        return [
            _Reviewed(e.attribute, e.attribute if is_opaque else everywhere(encoded.outputs, e))
            for e in found
        ]

    inputs = fingerprint(_audit_key(folder), folder.entry("audit").checksums)
    step = Step("review", ["embed"], inputs=inputs, digests=of_review(workspace))
    return _value(folder, step, names.REVIEWED, list[_Reviewed], make)


def compared(
    workspace: Workspace,
    baseline: Workspace | None,
    asked: Settings,
    runtime: Runtime,
    max_gap: float | None,
    every_column: bool = True,
) -> Audited:
    """Audit the checkpoint as the user `asked`, and say what has changed since any `baseline`."""
    if baseline and not workspace.rows.samples.equals(baseline.rows.samples):
        raise DebiasError(
            "The model and --baseline don't read DATA as the same rows and classes, so they can't "
            "be compared. Give checkpoints that have the same classes in the same order."
        )
    sample(workspace, asked, runtime)
    found = audit(workspace, runtime, asked.shortcuts_and_groups, every_column, max_gap)
    if not baseline:
        return found
    baseline.cache = _cache(workspace)
    sample(baseline, asked, runtime)
    before = audit(baseline, runtime, asked.shortcuts_and_groups, every_column)
    quotes = [*found.audit.quotes, *before.audit.quotes]
    return found._replace(
        audit=replace(found.audit, since_baseline=trends(found, before), quotes=quotes)
    )


def audit(
    workspace: Workspace,
    runtime: Runtime,
    shortcuts: Sequence[str] = (),
    every_column: bool = False,
    max_gap: float | None = None,
) -> Audited:
    """Audit the checkpoint on the stored sample, and on a larger one if that settles nothing.

    Without `every_column`, only the columns that are among the user's `shortcuts` are read.
    """
    found = judge(auditor(workspace, runtime, every_column), shortcuts, max_gap)
    outcomes = found.audit.verdict, *(each.outcome for each in found.audit.gates)
    if "inconclusive" in outcomes and _enlarge(workspace, runtime):
        return judge(auditor(workspace, runtime, every_column), shortcuts, max_gap)
    return found


def auditor(workspace: Workspace, runtime: Runtime, every_column: bool = False) -> Auditor:
    """Search the stored sample, unless that is done. Each edit trial is run only once too."""
    folder, rows, encoded = workspace.folder, workspace.rows, encoding(workspace, runtime)
    subjects = hashlib.sha256(rows.subject_of_rows.tobytes()).hexdigest()
    checksums = folder.entry("audit").checksums  # the same settings may draw another sample
    inputs = fingerprint(_audit_key(folder), checksums, subjects)
    edits = (name for name in folder.record.steps if name.startswith(EDIT) and "/" not in name)
    folder.forget(*(name for name in edits if folder.entry(name).inputs != inputs))

    def once(key: str, kind: Any, trial: Callable[[], T]) -> T:
        step = Step(EDIT + key, inputs=inputs)
        return _value(folder, step, f"{names.TRIALS}/{key}.npz", kind, trial)

    size = _machine(folder).batch_size
    editing = Editing(workspace.checkpoint, rows.manifest, size, runtime, once, rows.classes)
    reviewed = [each.sampled for each in _reviewed(workspace, encoded)]
    step = Step("search", ["cluster"], inputs=inputs)
    found = _value(
        folder, step, names.SEARCH, Search, lambda: search(encoded, workspace.signals, editing)
    )
    seen = digests_seen(as_path(folder.model.path))
    found = with_columns(found, rows) if every_column else found
    return Auditor(found, encoded, editing, seen, reviewed)


def encoding(workspace: Workspace, runtime: Runtime) -> Encoding:
    """Return what the audit has stored of the inputs, which is read only if it is needed."""
    folder, rows = workspace.folder, workspace.rows
    identity, words = folder.entry("audit").result.encoder, folder.file(names.VOCABULARY)

    def measured() -> Any:
        if not folder.is_done("audit"):
            raise DebiasError(
                f"{folder.path} lacks its audit. First run: debias prune {folder.quoted}"
            )
        return files.read_csv(folder.file(names.MEASURED), rows.manifest.modality.text_properties)

    def embed(wanted: np.ndarray) -> np.ndarray:
        encoder = _same_encoder(workspace, runtime)
        return sampling.embed_images(
            encoder, rows.manifest, wanted, runtime.progress, _cache(workspace)
        )

    return Encoding(
        rows=rows,
        outputs=workspace.outputs,
        vocabulary=Vocabulary.read(words if words.exists() else None),
        identity=identity,
        read_measured=measured,
        read_images=lambda: load_file(folder.file(names.ENCODED))["images"],
        texts=partial(_prompts, workspace, runtime),
        embed=embed,
        measure=lambda sample: sampling.measured(rows.manifest, rows.classes, sample, runtime),
        review=workspace.review,
        looks=2 if identity and _starts_small(workspace, runtime) else 1,
        missing=workspace.missing,
    )


def sample(workspace: Workspace, asked: Settings, runtime: Runtime) -> None:
    """Measure and embed a sample of the images, unless the stored sample is up to date.

    An encoder is slow on a CPU, so it starts on a small sample, which an audit may then enlarge.
    A shortcut that is learned from examples gets the full one, since the checkpoint's own features
    miss most of the rare rows that lie outside it.
    """
    folder, modality = workspace.folder, workspace.rows.manifest.modality
    folder.require("cluster")
    if path := as_path(asked.vocabulary):
        Vocabulary.read(path, modality.reads_lists)  # This reports any fault in the user's file.
        folder.set_vocabulary_aside(path)
        files.write(folder.file(names.VOCABULARY), path.read_bytes())
    if path := as_path(asked.review):
        workspace.review = read_review(path)
    needs_full = any(each.examples for each in workspace.review.accepted)
    given = Settings(encoder=sampling.resolved(asked.encoder)) if asked.encoder else Settings()
    with workspace.config.updated("audit", given) as options:
        named = options.get("encoder") if modality.reads_words else NO_ENCODER
        name, identity = sampling.resolved(named), folder.entry("audit").result.encoder
        full, first = (_sampling(folder, name, is_first) for is_first in (False, True))
        stored = next(filter(folder.is_current, (full, first)), None)
        if stored and identity:
            now = modality.encoder_identity(identity["name"]) or identity
            stored = stored if identity.items() <= now.items() else None
        encoder, workspace.missing = None, None
        if name != NO_ENCODER and not (identity and stored):
            try:
                encoder = _open(workspace, name, runtime)
            except DebiasError as error:
                if not sampling.is_default(named):
                    raise
                workspace.missing = f"{str(error).split('. ')[0]}."
                log.warning("%s The audit goes on without the attributes that need it.", error)
        if encoder or not stored:
            step = (
                first if encoder and not needs_full and _starts_small(workspace, runtime) else full
            )
            _sample(workspace, step, encoder, runtime, redo=True)
        else:
            _sample(workspace, stored, None, runtime)
    if needs_full:
        _enlarge(workspace, runtime)


def _enlarge(workspace: Workspace, runtime: Runtime) -> bool:
    """Extend a first, small sample to the full size, and return whether that was possible."""
    stored = workspace.folder.entry("audit")
    if not stored.inputs.endswith(FIRST):
        return False
    name = stored.settings["encoder"]
    try:
        encoder = workspace.encoder or _open(workspace, name, runtime)
    except DebiasError as error:
        log.warning("%s The audit goes on with the sample that it has stored.", error)
        return False
    _sample(workspace, _sampling(workspace.folder, name, is_first=False), encoder, runtime)
    return True


def _sampling(folder: RunFolder, encoder: str, is_first: bool) -> Step:
    inputs = f"{_seed(folder)}{' unseen' * folder.data.unseen}{FIRST * is_first}"
    return Step("audit", ["embed"], {"encoder": encoder}, inputs)


def _sample(
    workspace: Workspace,
    step: Step,
    encoder: WordEncoder | None,
    runtime: Runtime,
    redo: bool = False,
) -> None:
    folder, rows, questions = workspace.folder, workspace.rows, len(workspace.rows.questions)

    def make(_: object) -> Made:
        is_first = step.inputs.endswith(FIRST)
        size = first_budget(questions) if is_first else budget(runtime.device.type, questions)
        size = len(rows.labels) if rows.manifest.modality.is_measured_whole else size
        drawn = sampling.drawn(rows, workspace.signals, _seed(folder), size)
        measured = sampling.measured(rows.manifest, rows.classes, drawn, runtime)
        contents = {names.MEASURED: files.as_csv(measured)}
        if encoder:
            images = sampling.embed_images(
                encoder, rows.manifest, drawn.rows, runtime.progress, _cache(workspace)
            )
            contents[names.ENCODED] = save({"images": np.ascontiguousarray(images)})
        files.remove(folder.file(names.PROMPTS))
        return Made(contents, Result(encoder=encoder.identity if encoder else None))

    folder.step(step, make, outdated=(names.FINDINGS, names.AUDIT_PAGE), redo=redo)


def _prompts(
    workspace: Workspace, runtime: Runtime, prompts: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return embeddings by prompt, computing and storing any of these that are missing."""
    path, known = workspace.folder.file(names.PROMPTS), {}
    with suppress(OSError, SafetensorError):
        known = load_file(path)
    if missing := [prompt for prompt in prompts if prompt not in known]:
        try:
            encoder = _same_encoder(workspace, runtime)
        except DebiasError:
            if (older := upgrade.prompts(known)).keys() >= {*missing}:
                return older
            raise
        known |= encoder.texts(missing)
        files.write(path, save(known))
    return known


def _same_encoder(workspace: Workspace, runtime: Runtime) -> WordEncoder:
    """Return the encoder that embedded the sample."""
    identity = workspace.folder.entry("audit").result.encoder
    assert identity, "only an encoded sample is read by an encoder"
    encoder = workspace.encoder or _open(workspace, identity["name"], runtime)
    if not identity.items() <= encoder.identity.items():
        raise DebiasError(
            f"The encoder {identity['name']} has changed since it embedded the images. Remove "
            f"{workspace.folder.file(names.AUDIT)}, and run the command again."
        )
    return encoder


def _cache(workspace: Workspace) -> Path:
    return sampling.shared_cache() or workspace.cache or workspace.folder.file(names.CACHE)


def _value(folder: RunFolder, step: Step, name: str, kind: Any, make: Callable[[], T]) -> T:
    """Run a step whose result is one value, and return that as it is stored."""
    folder.step(step, lambda _: Made({name: packed(make())}))
    return cast(T, unpacked(folder.read(name), kind))


def _audit_key(folder: RunFolder) -> str:
    sampled, words = folder.entry("audit"), folder.file(names.VOCABULARY)
    vocabulary = words.exists() and files.checksum(words)
    return fingerprint(sampled.key, sampled.result.encoder, vocabulary, RULES)


def _open(workspace: Workspace, name: str, runtime: Runtime) -> WordEncoder:
    allow_bf16 = _machine(workspace.folder).allow_bf16
    workspace.encoder = workspace.rows.manifest.modality.encoder(name, runtime, allow_bf16)
    return workspace.encoder


def _starts_small(workspace: Workspace, runtime: Runtime) -> bool:
    """Return whether an encoder would begin with a small sample, as it does on a CPU."""
    is_large = len(workspace.rows.labels) > first_budget(len(workspace.rows.questions))
    return is_large and runtime.device.type == "cpu"


def _machine(folder: RunFolder) -> Settings:
    """Return the batch size and the precision with which the checkpoint was run."""
    return Settings.of(folder.entry("embed").settings)


def _seed(folder: RunFolder) -> int:
    return int(folder.entry("cluster").settings["seed"])
