"""The public way to repair: all at once, or stage by stage."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, wraps
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, Unpack, cast

from debias_cli.auditing import search as auditing
from debias_cli.auditing.findings import Audit
from debias_cli.auditing.groups import find_groups
from debias_cli.base.errors import DebiasError
from debias_cli.base.runtime import Progress, Runtime, working
from debias_cli.evaluation.scored_rows import Attributes, Request
from debias_cli.export import deploy
from debias_cli.export.repair import Repair
from debias_cli.inputs.opening import DataSource, ModelSource, PathSource, as_path
from debias_cli.methods.all_settings import checked, separate
from debias_cli.options.keywords import InputOptions, Options
from debias_cli.options.settings import COLUMN, Settings, columns_among
from debias_cli.selection.summary import CandidateSummary
from debias_cli.stages import cluster, compare, export, finetune, mask, taskset, usage
from debias_cli.stages import embed as embedding
from debias_cli.stages import request as requested
from debias_cli.stages.request import Methods
from debias_cli.stages.results import Clustering, Comparison, Overview, TaskSetSize
from debias_cli.stages.selector import selector_for
from debias_cli.store import changes
from debias_cli.store.candidate import Candidate
from debias_cli.store.folder import (
    CLUSTER_STAGE,
    FINETUNE_STAGE,
    MASK_STAGE,
    PAGE,
    TASKSET_STAGE,
    RunFolder,
)
from debias_cli.store.lock import locked
from debias_cli.store.workspace import Workspace

_Stage = TypeVar("_Stage", bound=Callable[..., Any])


def _exclusive(stage: _Stage) -> _Stage:
    """Holds the folder's lock, and first catches up with what another process has done there."""

    @wraps(stage)
    def guarded(run: "Run", *arguments: Any, **options: Any) -> Any:
        with working(), locked(run._workspace.folder.path) as outermost:
            if outermost:
                run._workspace = run._workspace.refreshed()
            return stage(run, *arguments, **options)

    return cast(_Stage, guarded)


class Run:
    """A run folder, with a method for each stage after `embed`.

    A stage that is up to date is skipped. An option that is left out keeps the value it was last
    given since `embed`, but for those of `taskset`, `select_group` and `max_accuracy_drop`. A stage
    ignores the options of other stages, and refuses one that affects none of its candidates.
    """

    @working()
    def __init__(
        self,
        path: PathSource,
        *,
        images: PathSource | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Open a folder that `embed` started. `images` says where the images have moved to."""
        self._workspace = Workspace(RunFolder.open(Path(path).expanduser()), as_path(images))
        self._progress = progress

    @working()
    def overview(self) -> Overview:
        """What was embedded, and the checkpoint's accuracy on it."""
        return embedding.overview(self._workspace)

    @_exclusive
    def cluster(self, **options: Unpack[Options]) -> Clustering:
        """Run k-means on the embeddings, and fit the shallow probe."""
        return cluster.cluster(self._workspace, options, self._runtime(options))

    @_exclusive
    def audit(
        self,
        *,
        max_gap: float | None = None,
        report: bool = True,
        columns: bool = True,
        **options: Unpack[Options],
    ) -> Audit:
        """Name the shortcuts, and write audit.json and audit.html. See `debias_cli.audit`.

        `columns` says whether the table's other columns are checked too.
        """
        from debias_cli.report.audit_page import write_audit  # Matplotlib is slow to import

        runtime, workspace = self._runtime(options), self._workspace
        _check_gap(max_gap)
        changes.check(workspace, runtime.progress)
        given = Settings.of(options)
        shortcuts = [*given.shortcut, *(COLUMN + column for column in given.group)]
        found, evidence, _ = auditing.audit(
            workspace, {**options, "shortcut": shortcuts}, runtime, columns, max_gap
        )
        return write_audit(workspace, found, evidence, report)

    @_exclusive
    def taskset(
        self, methods: Methods = (), *, name: str | None = None, **options: Unpack[Options]
    ) -> dict[str, TaskSetSize]:
        """Choose the rows that each candidate learns from."""
        runtime, chosen = self._runtime(options), requested.named(methods, name)
        options = requested.steered(methods, name, options)
        usage.check(chosen, options, self._workspace.folder)
        folder = self._workspace.folder
        said = folder.model.options.get("multi_label")
        usage.check_repairable(self._workspace.checkpoint, folder, said)
        given = Settings.of(options)
        in_words = len(columns_among(given.shortcut)) < len(given.shortcut)
        if in_words or any(method.balances for method in chosen.values()):
            find_groups(self._workspace, options, runtime)
        # True groups to select by imply a shortcut, even if the audit found none.
        auto = requested.is_auto(methods, name) and not given.select_group
        return {
            n: taskset.taskset(self._workspace, n, m, options, runtime, auto)
            for n, m in chosen.items()
        }

    @_exclusive
    def mask(
        self, methods: Methods = (), *, name: str | None = None, **options: Unpack[Options]
    ) -> dict[str, CandidateSummary]:
        """Learn which weights to keep, by default for every candidate that has a task set."""
        runtime = self._runtime(options)
        masked = self._mask(methods, name, options, runtime)
        return {each.name: mask.summary(each, options, runtime) for each in masked}

    def _mask(
        self, methods: Methods, name: str | None, options: Options, runtime: Runtime
    ) -> list[Candidate]:
        folder = self._workspace.folder
        chosen = requested.ready(folder, TASKSET_STAGE, methods, name)
        masked = [Candidate(self._workspace, n) for n in chosen if folder.is_masked(n)]
        if not masked:
            raise DebiasError(
                f"There is no mask to learn for {' or '.join(chosen)}. Go on with: debias finetune "
                f"{folder.quoted}"
            )
        usage.check(chosen, options, folder, MASK_STAGE.settings)
        changes.check(self._workspace, runtime.progress)
        for candidate in masked:
            mask.mask(candidate, options, runtime)
        return masked

    @_exclusive
    def finetune(
        self, methods: Methods = (), *, name: str | None = None, **options: Unpack[Options]
    ) -> dict[str, CandidateSummary]:
        """Train the weights that are left, by default for every candidate that is ready."""
        runtime = self._runtime(options)
        chosen = requested.ready(self._workspace.folder, MASK_STAGE, methods, name)
        usage.check(chosen, options, self._workspace.folder, FINETUNE_STAGE.settings)
        changes.check(self._workspace, runtime.progress)
        return {
            each: finetune.finetune(
                Candidate(self._workspace, each),
                options,
                runtime,
                [Candidate(self._workspace, rival) for rival in rivals],
            )
            for each, rivals in requested.rivals(chosen, requested.is_auto(methods, name)).items()
        }

    @_exclusive
    def export(
        self, methods: Methods = (), *, name: str | None = None, **options: Unpack[Options]
    ) -> Repair:
        """Write the best of these candidates: by default, of all trained and the checkpoint."""
        runtime = self._runtime(options)
        chosen = requested.ready(self._workspace.folder, FINETUNE_STAGE, methods, name)
        changes.check(self._workspace, runtime.progress)
        auto = requested.is_auto(methods, name)
        return export.export(self._workspace, list(chosen), auto, options, runtime)

    @_exclusive
    def prune(
        self,
        methods: Methods = "auto",
        *,
        name: str | None = None,
        report: bool = True,
        **options: Unpack[Options],
    ) -> Repair:
        """Whichever stages after `cluster` are outstanding, the audit and the report too."""
        methods = methods or "auto"
        self._workspace.folder.require(CLUSTER_STAGE)
        runtime = self._runtime(options)
        # A bad column or encoder needn't wait for a mask.
        selector_for(
            self._workspace, Settings(select_group=Settings.of(options).select_group), runtime
        )
        usage.check(
            requested.named(methods, name),
            requested.steered(methods, name, options),
            self._workspace.folder,
        )
        changes.check(self._workspace, runtime.progress)
        deploy.check(self._workspace, Settings.of(options))
        find_groups(self._workspace, options, runtime)
        if any(size.masked for size in self.taskset(methods, name=name, **options).values()):
            self._mask(methods, name, options, runtime)
        self.finetune(methods, name=name, **options)
        repair, page = self.export(methods, name=name, **options), self._workspace.folder.file(PAGE)
        if report and not page.exists():
            self.report(**options)
        return replace(repair, report=page if report else None)

    @_exclusive
    def report(
        self,
        data: DataSource | None = None,
        *,
        groups: Attributes = (),
        cross: bool = False,
        split: str | None = None,
        **options: Unpack[InputOptions],
    ) -> Path:
        """Write report.html. With `data`, it has the figures that `evaluate` would give."""
        from debias_cli.stages.report import report  # Matplotlib is slow to import

        return report(self._workspace, *self._asked(data, groups, cross, split, options))

    @working()
    def compare(
        self,
        data: DataSource | None = None,
        *,
        groups: Attributes = (),
        cross: bool = False,
        split: str | None = None,
        **options: Unpack[InputOptions],
    ) -> Comparison:
        """Every candidate. With `data`, each has the figures that `evaluate` would give."""
        asked = self._asked(data, groups, cross, split, options)
        return compare.compare(self._workspace, *asked)

    def _runtime(self, options: Options) -> Runtime:
        """Checks every option, and puts each in its one spelling, before any work starts."""
        options.update(checked(options))
        return Runtime.of(options, self._progress)

    def _asked(
        self,
        data: DataSource | None,
        groups: Attributes,
        cross: bool,
        split: str | None,
        options: InputOptions,
    ) -> tuple[Request | None, Runtime]:
        load_options, given = separate(options)
        runtime, settings = Runtime.of(given, self._progress), Settings.of(given)
        if data is not None:
            load_options = self._workspace.folder.data.scaled(load_options)
            return Request(
                data, groups or settings.group, cross, split, load_options, settings
            ), runtime
        if groups or cross or split:
            raise DebiasError("--group, --cross and --split need rows to score. Give --data.")
        return None, runtime


@working()
def embed(
    model: ModelSource,
    data: DataSource,
    out: PathSource,
    *,
    val: DataSource | None = None,
    attributes: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    **options: Unpack[InputOptions],
) -> Run:
    """Start a run in the folder `out` with one pass over the data. See `repair` for the rest."""
    load_options, settings = separate(options)
    path, runtime = Path(out).expanduser(), Runtime.of(settings, progress)
    with locked(path):
        workspace = embedding.embed(
            model, data, val, attributes or {}, path, load_options, settings, runtime
        )
        run = Run(path, progress=progress)
    run._workspace = workspace  # which holds the model and the data, wherever they came from
    return run


def repair(
    model: ModelSource,
    data: DataSource,
    out: PathSource,
    *,
    val: DataSource | None = None,
    attributes: Mapping[str, Any] | None = None,
    methods: Methods = "auto",
    name: str | None = None,
    report: bool = True,
    progress: Progress | None = None,
    **options: Unpack[InputOptions],
) -> Repair:
    """Embed, cluster and prune. The repaired model is returned, and written to `out`/model.

    Args:
        model: A model folder, a checkpoint file, a hub name, or a module, which is copied.
        data: A table, a folder of class folders, or a Dataset of (input, label) pairs.
        out: The run folder.
        val: Validation data, of the same kind as `data`.
        attributes: For a Dataset, what stands in for the columns that `group` and `environment`
            name: by name, a value for each item of `data` and then of `val`.
        methods: "auto", a method's name, or several.
        name: A name for the one method's candidate.
        report: Whether to write `out`/report.html.
        progress: Called with a task's name, the units done and their total.
        options: The settings, and what the files leave unsaid, such as `arch` and `classes`.

    Raises:
        DebiasError: The usage or the input is bad.
    """
    start = partial(embed, model, data, out, val=val, attributes=attributes, progress=progress)
    return all_stages(start, out, methods, name, report, options)


@working()
def audit(
    model: ModelSource,
    data: DataSource,
    out: PathSource | None = None,
    *,
    val: DataSource | None = None,
    attributes: Mapping[str, Any] | None = None,
    max_gap: float | None = None,
    report: bool = True,
    progress: Progress | None = None,
    **options: Unpack[InputOptions],
) -> Audit:
    """Say whether the model leans on a shortcut, and on which. Nothing is trained.

    The arguments are those of `repair`. Without `out`, no run folder is left. `shortcut` and
    `group` name suspicions of your own, and `Audit.passed` says whether the validation rows show
    that every gap is within `max_gap`. `Audit.gates` has the outcome and its reason.

    Raises:
        DebiasError: The usage or the input is bad.
    """
    load_options, settings = separate(options)
    runtime = Runtime.of(settings, progress)
    _check_gap(max_gap)
    with (
        TemporaryDirectory(prefix="debias-") as scratch,
        locked(path := Path(scratch if out is None else out).expanduser()),
    ):
        workspace = embedding.embed(
            model, data, val, attributes or {}, path, load_options, settings, runtime, auditing=True
        )
        run = Run(path, progress=progress)
        run._workspace = workspace
        run.cluster(**settings)
        return run.audit(max_gap=max_gap, report=report and out is not None, **settings)


def _check_gap(max_gap: float | None) -> None:
    if max_gap is not None and not (isinstance(max_gap, Real) and 0 <= float(max_gap) <= 1):
        raise DebiasError(
            f"--max-gap must be a fraction from 0 to 1, such as 0.2, not {max_gap!r}."
        )


@working()
def all_stages(
    start: Callable[..., Run],
    out: PathSource,
    methods: Methods,
    name: str | None,
    report: bool,
    options: InputOptions,
    show: Callable[[Overview | Clustering], None] = lambda _: None,
) -> Repair:
    """`repair`, for a caller that would `show` what the early stages find."""
    _, settings = separate(options)
    chosen, given = requested.named(methods, name), requested.steered(methods, name, settings)
    usage.check(chosen, given)  # which needn't wait for the embedding
    with locked(Path(out).expanduser()):
        run = start(**options)
        show(run.overview())
        show(run.cluster(**settings))
        return run.prune(methods, name=name, report=report, **settings)
