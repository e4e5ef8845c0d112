"""The values that a run folder holds, each of which is read when it is first needed."""

import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from safetensors.torch import load_file
from torch import Tensor

from debias_cli.auditing.groups import inferred_groups
from debias_cli.auditing.review.parsing import read_review
from debias_cli.auditing.review.shortcut import Review
from debias_cli.auditing.review.writing import as_toml
from debias_cli.base import files
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import columns_among
from debias_cli.base.packing import unpacked
from debias_cli.base.runtime import Progress
from debias_cli.data import changes
from debias_cli.data.groups.groups import Groups
from debias_cli.data.groups.signals import Signals
from debias_cli.data.listing import Source
from debias_cli.data.manifest import VAL
from debias_cli.data.modality import WordEncoder
from debias_cli.data.rows import Rows
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.evaluation.selection.score import Scores, Validation
from debias_cli.evaluation.selection.summary import CandidateSummary
from debias_cli.export.candidate import Candidate
from debias_cli.export.describing import Exported
from debias_cli.models.checkpoint import KINDS, Checkpoint
from debias_cli.models.inputs.opening import as_path, open_for_repair
from debias_cli.models.outputs import Outputs
from debias_cli.recipe.store import names, origin, upgrade
from debias_cli.recipe.store.config import Config
from debias_cli.recipe.store.folder import RunFolder, of_candidate
from debias_cli.training.methods.method import Method
from debias_cli.training.taskset import TaskSet


@dataclass
class Workspace:
    """Only `api` and `recipe` hold one. They hand its values to the steps."""

    folder: RunFolder
    images: Path | None = None
    is_checked: bool = False
    """Whether DATA is known to be unchanged since it was embedded."""
    encoder: WordEncoder | None = None
    """The audit's encoder, once this command has had to load it."""
    missing: str | None = None
    """One sentence that says why this command couldn't load that encoder, if it couldn't."""
    cache: Path | None = None
    """Another run's folder of the encoder's embeddings, which this one shares."""
    _groups: dict[tuple[str | None, ...], Groups] = field(default_factory=dict)

    def refreshed(self) -> "Workspace":
        """Return a workspace that sees the folder and DATA as they are now.

        The model and the rows are kept, unless the embed stage has been run on other inputs.
        """
        folder = RunFolder.open(self.folder.path)
        if folder.entry("embed").key != self.folder.entry("embed").key:
            return Workspace(folder, self.images)
        self.folder, self.rows.data, self.encoder = folder, folder.data, None
        vars(self).pop("config", None)
        vars(self.rows).pop("source", None)
        return self

    def check(self, progress: Progress) -> None:
        """Raise an error if DATA has changed since it was embedded."""
        if not self.is_checked:
            changes.check(self.rows, progress)
            self.is_checked = True

    @cached_property
    def config(self) -> Config:
        return Config(self.folder)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        if self.folder.model.path is None or self.folder.data.path is None:
            raise DebiasError(
                f"{self.folder.path} was started from Python, with a model or a data set in "
                "memory. To continue the run, pass the same model and data to debias_cli.embed in "
                "Python."
            )
        return origin.reopen(self.folder.model)

    @cached_property
    def rows(self) -> Rows:
        folder = self.folder
        return Rows(
            data=folder.data,
            classes=folder.model.classes,
            label_names=folder.model.labels,
            kind=KINDS[folder.model.inputs],
            table_file=folder.file(names.SAMPLES),
            digests_file=folder.file(names.DIGESTS),
            open_modality=lambda: self.checkpoint.modality,
            open_source=self._source,
            images=self.images,
        )

    @cached_property
    def outputs(self) -> Outputs:
        count = self.folder.entry("embed").result.shards
        return Outputs(self.rows, self.folder.file(names.EMBEDDINGS), count)

    @property
    def signals(self) -> Signals:
        """The evidence on every row from which groups are inferred, which `cluster` stored."""
        table, labels = files.read_csv(self.folder.file(names.CLUSTERS)), self.rows.labels
        return Signals(
            rows=np.arange(len(labels)),
            labels=labels,
            clusters=table["cluster"].to_numpy(),
            probe=table["probe"].to_numpy(),
            confidence=table["confidence"].to_numpy(),
            correct=self.outputs.correct,
            probability=self.outputs.probability,
            task=self.rows.task,
        )

    @property
    def review(self) -> Review:
        """The decided entries of the review that the run was last given."""
        path = self.folder.file(names.DECISIONS)
        return read_review(path) if path.exists() else Review()

    @review.setter
    def review(self, review: Review) -> None:
        path, decided = self.folder.file(names.DECISIONS), review.decided()
        files.write(path, as_toml(decided).encode()) if decided.shortcuts else files.remove(path)

    @property
    def shortcuts(self) -> list[str]:
        """The names of the findings that the inferred groups stand for."""
        return (
            self.folder.entry("groups").result.shortcuts if self.folder.is_fresh("groups") else []
        )

    @property
    def groups(self) -> Groups:
        """Every row's inferred group: by the audit's findings, or else by the probe."""
        key = tuple(self.folder.entry(name).key for name in ("cluster", "groups"))
        if key not in self._groups:
            path, named = (
                self.folder.file(names.GROUPS),
                not self.folder.entry("groups").result.probed,
            )
            table = files.read_csv(path) if self.shortcuts and path.exists() else None
            found = inferred_groups(self.rows, self.signals, self.shortcuts, table, named)
            self._groups = {key: found}
        return self._groups[key]

    @property
    def validation(self) -> Validation:
        """The validation rows, by their inferred groups."""
        return Validation(self.groups.where(self.rows.of(VAL)))

    @property
    def exported(self) -> Exported:
        """The last export, unless a candidate has changed since."""
        if self.folder.is_fresh("export"):
            with suppress(OSError, ValueError, BadZipFile, zlib.error):
                return cast(Exported, unpacked(self.folder.read(names.REPAIR), Exported))
        raise DebiasError(
            f"{self.folder.path} has no export that is up to date. First run: debias prune "
            f"{self.folder.quoted}"
        )

    def method(self, name: str) -> Method:
        return upgrade.STORED_METHODS[self.folder.candidates()[name]]

    def task_set(self, name: str) -> TaskSet:
        return TaskSet.of_table(upgrade.task_set(files.read_csv(self._file(name, names.TASKSET))))

    def tensors(self, name: str, file: str) -> dict[str, Tensor]:
        """Return the tensors in one of a candidate's files, or nothing if it has no such file."""
        return load_file(path) if (path := self._file(name, file)).exists() else {}

    def mask(self, name: str) -> dict[str, Tensor] | None:
        """Return masks that are True for each weight to keep, or None if it has no mask."""
        return self.tensors(name, names.MASK) if self.folder.is_masked(name) else None

    def pattern(self, name: str) -> str | None:
        """Return the --pattern of a candidate's mask, unless that prunes single weights."""
        settings = self.folder.entry(f"{name}/mask").settings if self.folder.is_masked(name) else {}
        return settings.get("pattern")

    def losses(self, name: str) -> dict[str, pd.DataFrame]:
        """Return a table of losses for each training stage, with a row for each step."""
        paths = {stage: self._file(name, stage + names.LOSSES) for stage in self._stages(name)}
        return {stage: steps for stage, path in paths.items() if len(steps := files.read_csv(path))}

    def candidate(self, name: str = ORIGINAL) -> Candidate:
        """Return the checkpoint, or a candidate that has been fine-tuned."""
        if name == ORIGINAL:
            return Candidate.of_checkpoint(self.checkpoint, self.outputs, self.validation)
        correct = files.read_csv(self._file(name, names.CORRECT))["right"].to_numpy(bool)
        moves = {key: part.numpy() for key, part in self.tensors(name, names.POINTS).items()}
        logits = self.tensors(name, names.LOGITS).get("logits")
        return Candidate(
            name=name,
            checkpoint=self.checkpoint,
            rows=self.rows,
            as_trained=self.summary(name, "finetune", self.validation.scores(correct)),
            points=np.vstack([correct, *moves.get("correct", [])[1:]]),
            trained_logits=None if logits is None else logits.numpy(),
            used=self._used(name),
            read_weights=partial(self.tensors, name, names.WEIGHTS),
            read_mask=partial(self.mask, name),
            moves=moves,
            is_head_only=self.method(name).refits_head,
        )

    def summary(self, name: str, stage: str, scores: Scores) -> CandidateSummary:
        """Describe a candidate as it was after a training stage, at which it had these scores."""
        entry, method = self.folder.entry(f"{name}/{stage}"), self.method(name)
        design = self.folder.entry(f"{name}/taskset").settings
        named = columns_among(design.get("shortcut", []))
        return CandidateSummary(
            method.name,
            entry.result.sparsity,
            scores,
            masked=self.folder.is_masked(name),
            groups=list(dict.fromkeys([*design.get("group", []), *named])),
            environment=design.get("environment"),
            cross_validated=method.is_cross_validated,
            steered_by=entry.settings.get("select_group")
            or (named if "select_group" in entry.settings else []),
        )

    def _used(self, name: str) -> dict[str, Any]:
        """Return the settings that affected a candidate, and those that training worked out."""
        used: dict[str, Any] = {}
        for stage in ("taskset", *reversed(self._stages(name))):
            entry = self.folder.entry(f"{name}/{stage}")
            used |= entry.settings | entry.result.found
        if "k" in used:
            used["k"] = used["k"] or self.folder.entry("cluster").result.k
        return used

    def _stages(self, name: str) -> list[str]:
        return ["mask", "finetune"] if self.folder.is_masked(name) else ["finetune"]

    def _file(self, candidate: str, name: str) -> Path:
        return self.folder.file(of_candidate(candidate, name))

    def _source(self, options: LoadOptions) -> Source:
        data, kind = self.folder.data, self.rows.kind
        opened = partial(open_for_repair, Path(str(data.path)), as_path(data.val), kind=kind)
        return upgrade.source(opened, options, self.folder.path)
