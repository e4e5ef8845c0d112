"""The training loop."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from debias_cli.discovery.taskset import TaskSet
from debias_cli.errors import DebiasError
from debias_cli.evaluation.selection import Verdict
from debias_cli.methods.batches import Batch, Batches
from debias_cli.models.classifier import Classifier
from debias_cli.pruning.losses import contrastive_loss, pairs
from debias_cli.pruning.objectives import Objective
from debias_cli.settings import Settings

CHECK_EVERY = 10
"""Steps between looks at the loss, each of which makes a GPU wait."""


Judge = Callable[[Classifier], Verdict]


class Learner(nn.Module):
    """What one stage trains, and on which loss."""

    remedy: str
    """What to change when the loss isn't finite."""
    watched: tuple[str, ...] = ()
    """Terms that are recorded, and are no part of the loss."""
    reviews = 0
    """How many times it looks at the validation split while it trains."""

    def __init__(self, task: TaskSet, settings: Settings) -> None:
        super().__init__()
        self.settings, self.objective = settings, Objective(settings, task.environment_count)
        self.found: dict[str, float] = {}
        """Values that it worked out for itself, to be shown beside the settings."""

    def forward(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        """The terms of the loss by name, when that share of the steps has gone."""
        raise NotImplementedError

    def prepare(self, first: Batch) -> None:
        """What precedes the first step."""

    def optimiser(self) -> torch.optim.Optimizer:
        raise NotImplementedError

    def rate(self, elapsed: float) -> float:
        """The share of the full learning rate to use."""
        raise NotImplementedError

    def after_step(self) -> None:
        """Restore whatever the optimiser must not change."""

    def review(self, judge: Judge, step: int) -> float:
        """Look at the validation split after that step, and give the score to be recorded."""
        raise NotImplementedError

    def finish(self) -> None:
        """What follows the last step."""

    def task_loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        return self.objective(logits, batch.labels, batch.margins, batch.environments)

    def contrast(self, embeddings: Tensor, batch: Batch, beta: float) -> dict[str, Tensor]:
        if not beta:
            return {}
        # Uncentred, the loss falls fastest by giving every image the same embedding.
        centred, given = embeddings - embeddings.mean(dim=0), self.settings
        compared = pairs(given.sampling, batch.labels, batch.clusters, batch.hard, batch.rows)
        return {"contrastive": beta * contrastive_loss(centred, compared, given.temperature)}


class Trainer:
    """`history` has a row for each step taken: its losses, and any validation score."""

    def __init__(self, learner: Learner, batches: Batches, steps: int, task: str) -> None:
        self.learner, self.batches, self.steps, self.task = learner, batches, steps, task
        self.first = next(batches.between(0, 1))
        learner.prepare(self.first)
        self.optimiser = learner.optimiser()
        self.full_rates = [group["lr"] for group in self.optimiser.param_groups]
        self.history: list[dict[str, float]] = []

    def fit(self, until: int | None = None, judge: Judge | None = None) -> None:
        """Train to step `until`, or to the end. `judge` is for a learner that asks for reviews."""
        reviews = self.learner.reviews
        reviewed = {math.ceil(self.steps * (review + 1) / reviews) for review in range(reviews)}
        start, stop = len(self.history), self.steps if until is None else until
        progress, pending = self.batches.runtime.progress, []
        progress(self.task, start, self.steps)
        for done, batch in enumerate(self.batches.between(start, stop), start + 1):
            pending.append(self._step(batch, elapsed=(done - 0.5) / self.steps))
            if done in reviewed or done % CHECK_EVERY == 0 or done == stop:
                self._record(pending)
                pending = []
            if done in reviewed and judge:
                self.history[-1]["validation"] = self.learner.review(judge, done)
            if done == self.steps:
                self.learner.finish()
            progress(self.task, done, self.steps)

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on. There is no random state: batches follow from the step."""
        return {
            "learner": self.learner.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "history": self.history,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.learner.load_state_dict(state["learner"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.history = list(state["history"])

    def _step(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        for group, full in zip(self.optimiser.param_groups, self.full_rates, strict=True):
            group["lr"] = full * self.learner.rate(elapsed)
        self.optimiser.zero_grad()
        with torch.enable_grad():  # a caller may be inside no_grad
            terms = self.learner(batch, elapsed)
            summed = [term for name, term in terms.items() if name not in self.learner.watched]
            torch.stack(summed).sum().backward()
        self.optimiser.step()
        self.learner.after_step()
        return {name: term.detach() for name, term in terms.items()}

    def _record(self, pending: list[dict[str, Tensor]]) -> None:
        for terms in pending:
            step = len(self.history) + 1
            if not all(term.isfinite() for term in terms.values()):
                raise self.diverged(f"the loss isn't finite at step {step}")
            self.history.append({"step": step} | {name: t.item() for name, t in terms.items()})
        if not all(p.isfinite().all() for p in self.learner.parameters() if p.requires_grad):
            raise self.diverged(f"the loss or its gradient isn't finite by step {step}")

    def diverged(self, symptom: str) -> DebiasError:
        lower = " Or lower --penalty." if self.learner.settings.penalty else ""
        return DebiasError(f"{self.task} diverged: {symptom}. {self.learner.remedy}{lower}")
