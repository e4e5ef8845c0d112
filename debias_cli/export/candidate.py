"""A model that may be exported: the checkpoint itself, or a repair of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from debias_cli.data.manifest import VAL
from debias_cli.data.rows import Rows
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.evaluation.selection.score import Validation
from debias_cli.evaluation.selection.summary import CandidateSummary
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.classifier import Classifier
from debias_cli.models.outputs import Outputs
from debias_cli.training.balancing import linear_head


@dataclass(frozen=True)
class Candidate:
    name: str
    checkpoint: Checkpoint
    rows: Rows
    as_trained: CandidateSummary
    """Its figures at point 0, on the inferred groups."""
    points: np.ndarray
    """For each point of its trade-off, whether it gets each validation row right."""
    trained_logits: np.ndarray | None
    """The logits of the validation rows at point 0, if they are known."""
    read_weights: Callable[[], dict[str, Tensor]]
    read_mask: Callable[[], dict[str, Tensor] | None] = lambda: None
    used: Mapping[str, Any] = field(default_factory=dict)
    """The settings that affected it, and the values that training worked out."""
    moves: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The `weight`, and each point's `scale` and `bias`, that move the head to that point."""
    point: int = 0
    """Which point of the trade-off its head is adjusted to. Point 0 leaves the head as trained."""
    is_head_only: bool = False
    """Whether only its head was trained, so that its figures come from stored embeddings."""

    @classmethod
    def of_checkpoint(
        cls, checkpoint: Checkpoint, outputs: Outputs, validation: Validation
    ) -> "Candidate":
        correct = outputs.correct[own := outputs.rows.of(VAL)]
        return cls(
            name=ORIGINAL,
            checkpoint=checkpoint,
            rows=outputs.rows,
            as_trained=CandidateSummary(
                ORIGINAL, checkpoint.sparsity(), validation.scores(correct)
            ),
            points=correct[None],
            trained_logits=outputs.embedded("logits", own),
            read_weights=lambda: checkpoint.weights_of(checkpoint.model.network),
        )

    def at(self, point: int) -> "Candidate":
        return replace(self, point=point)

    @property
    def correct(self) -> np.ndarray:
        """Whether it gets each validation row right."""
        return np.asarray(self.points[self.point])

    @property
    def logits(self) -> np.ndarray | None:
        return None if self.point else self.trained_logits

    @property
    def pattern(self) -> str:
        return str(self.used.get("pattern", "weights"))

    @property
    def settings(self) -> dict[str, Any]:
        used = {**self.used, **({"point": self.point} if self.point else {})}
        return {key: value for key, value in sorted(used.items()) if value not in (None, [])}

    @property
    def thoroughness(self) -> tuple[bool, int]:
        """A sort key: whether it trained on mixed images, then its steps of fine-tuning.

        Refitting the head counts as no steps.
        """
        steps = 0 if self.is_head_only else self.used.get("finetune_steps", 0)
        return bool(self.used.get("mix")), steps

    def summary(self, validation: Validation) -> CandidateSummary:
        return replace(self.as_trained, validation=validation.scores(self.correct))

    def weights(self) -> dict[str, Tensor]:
        if not self.point:
            return self.read_weights()
        classifier, moves = self.checkpoint.classifier(self.read_weights()), self.moves
        change = moves["scale"][self.point] * moves["weight"], moves["bias"][self.point]
        linear_head(self.checkpoint, self.rows).move_logits(classifier, *change)
        return self.checkpoint.weights_of(classifier.network)

    def classifier(self) -> Classifier:
        return self.checkpoint.classifier(self.weights())
