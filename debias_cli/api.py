"""The public functions. They check their inputs, lock the run folder, and call the recipe."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, Unpack, cast

from debias_cli.auditing.findings import Audit
from debias_cli.auditing.verdict import Audited
from debias_cli.base import files
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.keywords import InputOptions, Options
from debias_cli.base.options.settings import AUTO, Settings
from debias_cli.base.paths import user_path
from debias_cli.base.runtime import Progress, Runtime, working
from debias_cli.base.tensors import single
from debias_cli.evaluation.scored_rows import Attributes, ScoringRequest
from debias_cli.evaluation.selection.summary import CandidateSummary
from debias_cli.export.repair import Repair
from debias_cli.models.inputs.opening import DataSource, ModelSource, PathSource, as_path
from debias_cli.recipe import audit as auditing
from debias_cli.recipe import candidates, cluster, compare, export, review, usage
from debias_cli.recipe import embed as embedding
from debias_cli.recipe import repair as recipe
from debias_cli.recipe.embed import Inputs
from debias_cli.recipe.request import Methods, Request
from debias_cli.recipe.results import Clustering, Comparison, Overview, TaskSetSize
from debias_cli.recipe.scored_shortcuts import review_of, with_columns
from debias_cli.recipe.store.folder import RunFolder
from debias_cli.recipe.store.lock import locked
from debias_cli.recipe.store.names import AUDIT_PAGE, BASELINE, FINDINGS
from debias_cli.recipe.store.workspace import Workspace
from debias_cli.report.draft import draft_of, questions
from debias_cli.training.methods.all_settings import checked, of_stage, separate

_Stage = TypeVar("_Stage", bound=Callable[..., Any])


def _exclusive(stage: _Stage) -> _Stage:
    """Make a method hold the run folder's lock, and first load any other process's changes."""

    @wraps(stage)
    def guarded(run: "Run", *arguments: Any, **options: Any) -> Any:
        with working(), locked(run._workspace.folder.path) as outermost:
            if outermost:
                run._workspace = run._workspace.refreshed()
            return stage(run, *arguments, **options)

    return cast(_Stage, guarded)


class Run:
    """A run folder, with a method for each stage that follows `embed`.

    A *candidate* is the model that one repair method makes, and a run folder can hold several.
    Where a stage takes `methods` and `name`, they choose the candidates that it works on.

    A stage that is up to date is skipped. The options that you give are written to the folder's
    config.toml, and hold for later calls. That isn't so for one that defines a candidate, as
    `shortcut` does, or that chooses or writes the export, as `max_accuracy_drop` and `onnx` do, nor
    for `device` and `workers`. A stage ignores the options of other stages. It raises `DebiasError`
    for one of its own that would have no effect on any of its candidates.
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
        self._workspace = Workspace(RunFolder.open(user_path(path)), as_path(images))
        self._progress = progress

    @working()
    def overview(self) -> Overview:
        """Return the model's classes and preprocessing, and its accuracy on each split."""
        return embedding.overview(self._workspace)

    @_exclusive
    def cluster(self, **options: Unpack[Options]) -> Clustering:
        """Cluster the training images' embeddings, and fit a linear probe on an early layer."""
        return cluster.cluster(self._workspace, *self._checked(options))

    @_exclusive
    def audit(
        self,
        *,
        max_gap: float | None = None,
        report: bool = True,
        columns: bool = True,
        **options: Unpack[Options],
    ) -> Audit:
        """Find the model's shortcuts, and write audit.json, audit.html and a draft of a review.

        This is `debias_cli.audit` for a folder that is already embedded and clustered. If `columns`
        is true, each of the table's other columns is tested as a possible shortcut too.
        """
        settings, runtime = self._checked(options)
        _check_gap(max_gap)
        self._workspace.check(runtime.progress)
        audited = auditing.compared(self._workspace, None, settings, runtime, max_gap, columns)
        return _written(self._workspace, audited, report)

    @_exclusive
    def taskset(
        self, methods: Methods = (), *, name: str | None = None, **options: Unpack[Options]
    ) -> dict[str, TaskSetSize]:
        """Create the candidates, and choose which images each trains on, and how often."""
        workspace = self._workspace
        request = Request.new(workspace, methods, name, *self._checked(options))
        _check_repairable(workspace)
        if request.needs_audit:
            auditing.find_groups(workspace, request.settings, request.runtime)
        request = recipe.needed(workspace, request)
        return {each: candidates.taskset(workspace, each, request) for each in request.methods}

    @_exclusive
    def mask(
        self, methods: Methods = (), *, name: str | None = None, **options: Unpack[Options]
    ) -> dict[str, CandidateSummary]:
        """Learn which weights to prune, by default for every candidate that `taskset` created."""
        workspace = self._workspace
        request = self._continued("mask", methods, name, options)
        if not (masked := [*filter(workspace.folder.is_masked, request.methods)]):
            raise DebiasError(
                f"There is no mask to learn for {' or '.join(request.methods)}. Go on with: debias "
                f"finetune {workspace.folder.quoted}"
            )
        for each in masked:
            candidates.mask(workspace, each, request)
        return {each: candidates.masked(workspace, each, request.runtime) for each in masked}

    @_exclusive
    def finetune(
        self, methods: Methods = (), *, name: str | None = None, **options: Unpack[Options]
    ) -> dict[str, CandidateSummary]:
        """Fine-tune the weights that weren't pruned, by default for every ready candidate."""
        request = self._continued("finetune", methods, name, options)
        return {n: candidates.finetune(self._workspace, n, request) for n in request.methods}

    @_exclusive
    def export(
        self, methods: Methods = (), *, name: str | None = None, **options: Unpack[Options]
    ) -> Repair:
        """Choose the best candidate on the validation split, and write it to the folder `model`.

        By default every trained candidate competes, and so does the unchanged checkpoint.
        """
        workspace, (settings, runtime) = self._workspace, self._checked(options)
        request = Request.before("export", workspace.folder, methods, name, settings, runtime)
        workspace.check(runtime.progress)
        auditing.find_groups(workspace, settings, runtime)
        return export.export(workspace, request)

    @_exclusive
    def prune(
        self,
        methods: Methods = "auto",
        *,
        name: str | None = None,
        report: bool = True,
        **options: Unpack[Options],
    ) -> Repair:
        """Run `taskset`, `mask`, `finetune`, `export` and `report`, in that order.

        The model is audited first. Any stage that is already up to date is skipped.
        """
        self._workspace.folder.require("cluster")
        request = Request.new(self._workspace, methods or AUTO, name, *self._checked(options))
        return _prune(self._workspace, request, report)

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
        """Write report.html, with saliency maps and pictures of the clusters, and return its path.

        If you pass `data`, the report also compares the exported model with the checkpoint on it.
        The other arguments are those of `evaluate`.
        """
        from debias_cli.recipe.report import report  # Matplotlib is slow to import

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
        """Return the validation figures of every candidate and of the checkpoint.

        If you pass `data`, each is also scored on it. The other arguments are those of `evaluate`.
        """
        asked = self._asked(data, groups, cross, split, options)
        return compare.compare(self._workspace, *asked)

    def _checked(self, options: Options) -> tuple[Settings, Runtime]:
        settings = checked(options)
        return settings, Runtime.of(settings, self._progress)

    def _continued(
        self, stage: str, methods: Methods, name: str | None, options: Options
    ) -> Request:
        """Validate a request to run `mask` or `finetune` on candidates that already exist."""
        folder = self._workspace.folder
        request = Request.before(stage, folder, methods, name, *self._checked(options))
        usage.check(request.methods, request.settings, self._workspace, of_stage(stage))
        self._workspace.check(request.runtime.progress)
        return request

    def _asked(
        self,
        data: DataSource | None,
        groups: Attributes,
        cross: bool,
        split: str | None,
        options: InputOptions,
    ) -> tuple[ScoringRequest | None, Runtime]:
        load_options, settings = separate(options)
        runtime = Runtime.of(settings, self._progress)
        if data is not None:
            load_options = self._workspace.folder.data.scaled(load_options)
            load_options = load_options.model_copy(update={"unseen": False})  # a repair saw DATA
            groups = with_columns(groups or settings.group, review_of(settings))
            return ScoringRequest(data, groups, cross, split, load_options, settings), runtime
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
    """Start a run in the folder `out`, by storing the model's outputs for each image.

    It returns a `Run`, whose methods do the later stages. The arguments are those of `repair`.
    """
    load_options, settings = separate(options)
    path, runtime = user_path(out), Runtime.of(settings, progress)
    with locked(path):
        inputs = Inputs(model, data, val, attributes or {})
        workspace = embedding.embed(inputs, path, load_options, settings, runtime)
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
    """Audit a model and repair it. The repaired model is returned, and written to `out`/model.

    Args:
        model: A checkpoint file, a model folder, a Hugging Face Hub name, or an `nn.Module`. A
            module is copied, so yours is never changed.
        data: The training data: a folder of class folders, a table, or a `Dataset` of (input,
            label) pairs. A folder or a table may hold the validation split too.
        out: The run folder, in which the results are written.
        val: Validation data that the model wasn't trained on. It must be a path if `data` is one,
            and a `Dataset` otherwise.
        attributes: For a `Dataset`, what a table would have as further columns. It maps a name,
            such as "place", to a value for each item of `data` and then for each item of `val`.
        methods: "auto", the name of a repair method, or a list of several to choose among.
        name: A name for the model that a single method makes, to keep it apart from other variants
            in the run folder.
        report: Whether to write `out`/report.html.
        progress: A function that is called with a task's name, the units done and their total.
        options: Any option of `debias run`, with underscores for dashes, such as `image_size=224`.

    Raises:
        DebiasError: An argument or an input is invalid, or the disk or the memory is full.
    """
    inputs = Inputs(model, data, val, attributes or {})
    return all_stages(inputs, out, methods, name, report, options, progress)


@working()
def audit(
    model: ModelSource,
    data: DataSource,
    out: PathSource | None = None,
    *,
    val: DataSource | None = None,
    attributes: Mapping[str, Any] | None = None,
    baseline: ModelSource | None = None,
    max_gap: float | None = None,
    report: bool = True,
    progress: Progress | None = None,
    **options: Unpack[InputOptions],
) -> Audit:
    """Find out whether a model relies on a shortcut, and on which. Nothing is trained.

    The arguments are those of `repair`, except that `out` is optional: without it, no files are
    kept. To test a shortcut that you suspect, pass `shortcut="on land,on water"` or
    `group="place"`. `review` takes a review file, and `Audit.draft` is the path of a new draft.

    `baseline` is another checkpoint, such as last month's. It is audited on the same data, and
    `Audit.since_baseline` says which findings are new, and which have grown or gone.

    `max_gap` sets a gate on the difference in accuracy between the groups of a class, as a
    fraction. `Audit.passed` then says whether every gap was shown to be within it, and
    `Audit.gates` has the outcome and its reason.

    Raises:
        DebiasError: An argument or an input is invalid, or the disk or the memory is full.
    """
    load_options, settings = separate(options)
    runtime = Runtime.of(settings, progress)
    _check_gap(max_gap)
    with (
        TemporaryDirectory(prefix="debias-") as scratch,
        locked(path := user_path(scratch if out is None else out)),
    ):

        def start(checkpoint: ModelSource, folder: Path) -> Workspace:
            inputs = Inputs(checkpoint, data, val, attributes or {})
            found = embedding.embed(inputs, folder, load_options, settings, runtime, auditing=True)
            cluster.cluster(found, settings, runtime)
            return found

        workspace = start(model, path)
        earlier = None if baseline is None else start(baseline, path / BASELINE)
        audited = auditing.compared(workspace, earlier, settings, runtime, max_gap)
        return audited.audit if out is None else _written(workspace, audited, report)


@working()
def all_stages(
    inputs: Inputs,
    out: PathSource,
    methods: Methods,
    name: str | None,
    report: bool,
    options: InputOptions,
    progress: Progress | None,
    show: Callable[[Overview | Clustering], None] = lambda _: None,
) -> Repair:
    """Do the work of `repair`, and pass each early stage's result to `show` when it is ready."""
    load_options, settings = separate(options)
    request = Request.new(None, methods or AUTO, name, settings, Runtime.of(settings, progress))
    with locked(path := user_path(out)):
        workspace = embedding.embed(inputs, path, load_options, settings, request.runtime)
        show(embedding.overview(workspace))
        show(cluster.cluster(workspace, settings, request.runtime))
        return _prune(workspace, request, report)


def _prune(workspace: Workspace, request: Request, report: bool) -> Repair:
    """Check for anything that would fail after training, then repair and write the report."""
    settings, runtime = request.settings, request.runtime
    if settings.select_group:
        candidates.validation(workspace, settings, named=None)
    review_of(settings)  # This reports any fault in the user's file.
    workspace.check(runtime.progress)
    _check_repairable(workspace)
    export.check_deployable(workspace, settings)
    if settings.layers == "last":
        single(workspace.rows.manifest.inputs[0], "--layers last")
    repaired = recipe.repair(workspace, request)
    if not report:
        return repaired
    from debias_cli.recipe.report import report as draw  # Matplotlib is slow to import

    return replace(repaired, report=draw(workspace, None, runtime, is_asked=False))


def _written(workspace: Workspace, audited: Audited, report: bool) -> Audit:
    """Write the audit's results in its run folder."""
    folder, draft = workspace.folder, draft_of(audited)
    folder.discard(AUDIT_PAGE, FINDINGS)  # they show the previous audit
    found = replace(audited.audit, draft=review.keep(folder.path, questions(audited, draft)))
    folder.write(FINDINGS, files.as_json(found.to_dict()))
    if not report:
        return found
    from debias_cli.report.audit_page import audit_page  # Matplotlib is slow to import

    page = audit_page(audited, draft, folder.model.architecture, folder.path)
    folder.write(AUDIT_PAGE, page.encode())
    return replace(found, report=folder.file(AUDIT_PAGE))


def _check_repairable(workspace: Workspace) -> None:
    """Refuse a model that can be audited but not trained, such as an ONNX file."""
    folder = workspace.folder
    usage.check_repairable(workspace.checkpoint, folder, folder.model.options.get("multi_label"))


def _check_gap(max_gap: float | None) -> None:
    if max_gap is not None and not (isinstance(max_gap, Real) and 0 <= float(max_gap) <= 1):
        raise DebiasError(
            f"--max-gap must be a fraction from 0 to 1, such as 0.2, not {max_gap!r}."
        )
