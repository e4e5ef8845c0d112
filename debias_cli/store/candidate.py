"""A model in a run folder: the checkpoint itself, or a repair of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from safetensors.torch import load_file
from torch import Tensor

from debias_cli.base import files
from debias_cli.data.manifest import VAL
from debias_cli.methods.method import Method
from debias_cli.models.classifier import Classifier
from debias_cli.options.settings import columns_among
from debias_cli.selection.choice import ORIGINAL
from debias_cli.selection.score import Validation
from debias_cli.selection.summary import CandidateSummary
from debias_cli.store import migrations
from debias_cli.store.folder import CLUSTER_STAGE, FINETUNE_STAGE, TASKSET_STAGE, Stage
from debias_cli.store.names import ARTEFACTS, CORRECT, LOGITS, MASK, POINTS, TASKSET, WEIGHTS
from debias_cli.store.workspace import Workspace
from debias_cli.training.head import LinearHead
from debias_cli.training.taskset import TaskSet

TASKSET_COLUMNS = (
    "row",
    "cluster",
    "hard",
    "weight",
    "margin",
    "environment",
    "odds",
    "bias_label",
)

EXAMPLES = 4


@dataclass(frozen=True)
class Candidate:
    workspace: Workspace
    name: str = ORIGINAL
    point: int = 0
    """Which point of the trade-off its head is adjusted to. Point 0 leaves the head as trained."""

    @property
    def method(self) -> Method:
        return migrations.STORED_METHODS[self.workspace.folder.candidates()[self.name]]

    @property
    def pattern(self) -> str:
        return self.settings().get("pattern", "weights")

    def task_set(self) -> TaskSet:
        stored = files.read_csv(self.workspace.folder.file(TASKSET, self.name))
        table = migrations.task_set(stored).astype({"hard": bool})
        table = table.reindex(columns=TASKSET_COLUMNS, fill_value=0)
        return TaskSet(*(table[name].to_numpy() for name in TASKSET_COLUMNS))

    def artefacts(self) -> Tensor | None:
        """Return what training puts into its inputs, in the form that the modality takes."""
        path = self.workspace.folder.file(ARTEFACTS, self.name)
        return load_file(path)["artefacts"] if path.exists() else None

    def mask(self) -> dict[str, Tensor] | None:
        """Return masks that are True for each weight to keep, or None if it has no mask."""
        folder = self.workspace.folder
        return load_file(folder.file(MASK, self.name)) if folder.is_masked(self.name) else None

    def weights(self) -> dict[str, Tensor]:
        if self.name == ORIGINAL:
            return self.workspace.checkpoint.weights_of(self.workspace.checkpoint.model.network)
        weights = load_file(self.workspace.folder.file(WEIGHTS, self.name))
        if not self.point:
            return weights
        checkpoint, stored = self.workspace.checkpoint, self._trade_off()
        classifier, weight = checkpoint.classifier(weights), stored["weight"]
        change = stored["scale"][self.point] * weight, stored["bias"][self.point]
        linear_head(self.workspace).move_logits(classifier, *change)
        return checkpoint.weights_of(classifier.network)

    def classifier(self) -> Classifier:
        return self.workspace.checkpoint.classifier(self.weights())

    def logits(self) -> np.ndarray | None:
        """Return the logits of the validation rows, if they are stored for this point."""
        if self.name == ORIGINAL:
            return self.workspace.embedded("logits", self.workspace.rows(VAL))
        path = self.workspace.folder.file(LOGITS, self.name)
        return load_file(path)["logits"].numpy() if path.exists() and not self.point else None

    def correct(self) -> np.ndarray:
        """Return whether the model gets each validation row right."""
        if self.name == ORIGINAL:
            return self.workspace.predictions.correct[self.workspace.rows(VAL)]
        if self.point:
            return self._trade_off()["correct"][self.point]
        table = files.read_csv(self.workspace.folder.file(CORRECT, self.name))
        return table["right"].to_numpy(bool)

    def points(self) -> np.ndarray:
        """Return a row of `correct` for each point of the trade-off.

        There may be only one point.
        """
        return np.vstack([self.correct(), *self._trade_off().get("correct", [])[1:]])

    def thoroughness(self) -> tuple[bool, int]:
        """Return a sort key: whether it trained on mixed images, then its steps of fine-tuning.

        Refitting the head counts as no steps.
        """
        used = self.settings()
        steps = 0 if self.method.refits_head else used.get("finetune_steps", 0)
        return bool(used.get("mix")), steps

    def _trade_off(self) -> dict[str, np.ndarray]:
        path = self.workspace.folder.file(POINTS, self.name)
        return {key: part.numpy() for key, part in load_file(path).items()} if path.exists() else {}

    def losses(self) -> dict[str, pd.DataFrame]:
        """Return a table of losses for each training stage, with a row for each step."""
        folder = self.workspace.folder
        paths = {
            s.name: folder.file(s.losses, self.name) for s in folder.training_stages(self.name)
        }
        return {stage: steps for stage, path in paths.items() if len(steps := files.read_csv(path))}

    def settings(self) -> dict[str, Any]:
        """Return the settings that affected this candidate, and the values that training worked
        out.
        """
        folder = self.workspace.folder
        used: dict[str, Any] = {}
        for stage in (TASKSET_STAGE, *reversed(folder.training_stages(self.name))):
            entry = folder.entry(stage, self.name)
            used |= entry.settings | entry.result.found
        used |= {"point": self.point} if self.point else {}
        if "k" in used:
            used["k"] = used["k"] or folder.entry(CLUSTER_STAGE).result.k
        return {key: value for key, value in sorted(used.items()) if value not in (None, [])}

    def summary(
        self, validation: Validation | None = None, stage: Stage = FINETUNE_STAGE
    ) -> CandidateSummary:
        """Return the candidate's figures after `stage`, by default on the inferred groups."""
        workspace, folder = self.workspace, self.workspace.folder
        entry, design = (
            folder.entry(stage, self.name),
            folder.entry(TASKSET_STAGE, self.name).settings,
        )
        scores = entry.result.validation
        if stage is FINETUNE_STAGE or not scores:
            scores = (validation or Validation(workspace.groups(VAL))).scores(self.correct())
        if self.name == ORIGINAL:
            return CandidateSummary(ORIGINAL, workspace.checkpoint.sparsity(), scores)
        named = columns_among(design.get("shortcut", []))
        return CandidateSummary(
            self.method.name,
            entry.result.sparsity,
            scores,
            masked=folder.is_masked(self.name),
            groups=list(dict.fromkeys([*design.get("group", []), *named])),
            environment=design.get("environment"),
            cross_validated=self.method.refits_head,
            steered_by=entry.settings.get("select_group")
            or (named if "select_group" in entry.settings else []),
        )


def linear_head(workspace: Workspace) -> LinearHead:
    examples = workspace.manifest.batch(workspace.rows(VAL)[:EXAMPLES])
    return LinearHead.of(workspace.checkpoint.classifier(), examples)
