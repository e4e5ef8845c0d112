"""The training loop."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from debias_cli.errors import DebiasError
from debias_cli.evaluation.selection import ValidationResult
from debias_cli.models.classifier import Classifier
from debias_cli.options.settings import Settings
from debias_cli.training.batches import Batch, Batches
from debias_cli.training.losses import contrastive_loss, pairs
from debias_cli.training.objectives import Objective
from debias_cli.training.taskset import TaskSet

CHECK_EVERY = 10
"""Steps between looks at the loss, each of which makes a GPU wait."""
EXAMPLES = 64
"""The most rows that `prepare` runs. They aren't sharded, so a larger batch may not fit."""
OPTIMISER = "optimiser"

Judge = Callable[[Classifier], ValidationResult]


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

    def changing(self) -> dict[str, Tensor]:
        """What training moves. A network's buffers stand still, since it is in eval mode."""
        parameters = self.named_parameters()
        found = {n: p for n, p in parameters if p.requires_grad or not n.startswith("classifier.")}
        return {n: b for n, b in self.named_buffers() if ".network." not in n} | found

    def task_loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        return self.objective(logits, batch.labels, batch.margins, batch.environments)

    def contrast(self, embeddings: Tensor, batch: Batch, beta: float) -> dict[str, Tensor]:
        if not beta:
            return {}
        # Uncentred, the loss falls fastest by giving every image the same embedding.
        centred, given = embeddings - embeddings.mean(dim=0), self.settings
        compared = pairs(given.sampling, batch.labels, batch.clusters, batch.hard, batch.rows)
        return {"contrastive": beta * contrastive_loss(centred, compared, given.temperature)}


class Snapshot(NamedTuple):
    """All that is needed to go on. There is no random state: batches follow from the step."""

    tensors: dict[str, Tensor]
    notes: dict[str, Any]


class Checkpointer(Protocol):
    def is_due(self, done: int, total: int) -> bool: ...

    def keep(self, snapshot: Snapshot) -> None: ...


class Trainer:
    """`history` has a row for each step taken: its losses, and any validation score."""

    def __init__(self, learner: Learner, batches: Batches, steps: int, task: str) -> None:
        self.learner, self.batches, self.steps, self.task = learner, batches, steps, task
        self.first = next(batches.between(0, 1))
        learner.prepare(self.first)
        self.optimiser = learner.optimiser()
        self.full_rates = [group["lr"] for group in self.optimiser.param_groups]
        self.history: list[dict[str, float]] = []
        self._losses: nn.Module = learner
        if batches.runtime.processes.size > 1:  # a network may have a head that only training calls
            self._losses = DistributedDataParallel(learner, find_unused_parameters=True)

    def fit(self, judge: Judge | None = None, checkpointer: Checkpointer | None = None) -> None:
        """Train to the last step. `judge` is for a learner that asks for reviews."""
        reviews, start, stop = self.learner.reviews, len(self.history), self.steps
        reviewed = {math.ceil(stop * (review + 1) / reviews) for review in range(reviews)}
        progress, pending = self.batches.runtime.progress, []
        progress(self.task, start, stop)
        for done, batch in enumerate(self.batches.between(start, stop), start + 1):
            pending.append(self.step(batch, elapsed=(done - 0.5) / stop))
            due = checkpointer and done < stop and checkpointer.is_due(done, stop)
            if due or done in reviewed or done % CHECK_EVERY == 0 or done == stop:
                self._record(pending)
                pending = []
            if done in reviewed and judge:
                self.history[-1]["validation"] = self.learner.review(judge, done)
            if checkpointer and due:
                checkpointer.keep(self.snapshot())
            if done == stop:
                self.learner.finish()
            progress(self.task, done, stop)

    def snapshot(self) -> Snapshot:
        tensors = self.learner.changing()
        for index, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"{OPTIMISER}.{index}.{name}": value for name, value in state.items()}
        notes = {"history": self.history, "found": self.learner.found, "rates": self.full_rates}
        return Snapshot({name: t.detach().cpu().contiguous() for name, t in tensors.items()}, notes)

    @torch.no_grad()
    def restore(self, snapshot: Snapshot) -> None:
        own, notes = self.learner.changing(), snapshot.notes
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name, saved in snapshot.tensors.items():
            if name in own:
                own[name].copy_(saved)
            else:
                _, index, kind = name.split(".")
                states[int(index)][kind] = saved.clone()
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": states})
        self.history, self.full_rates = list(notes["history"]), notes["rates"]
        self.learner.found = dict(notes["found"])

    def step(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        """Nothing in it reads a value, which would make a GPU wait."""
        for group, full in zip(self.optimiser.param_groups, self.full_rates, strict=True):
            group["lr"] = full * self.learner.rate(elapsed)
        self.optimiser.zero_grad()
        with torch.enable_grad():  # a caller may be inside no_grad
            terms = self._losses(batch, elapsed)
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
        totals = [p.detach().sum() for p in self.learner.parameters() if p.requires_grad]
        if not torch.stack(totals).isfinite().all():
            raise self.diverged(f"the loss or its gradient isn't finite by step {step}")

    def diverged(self, symptom: str) -> DebiasError:
        lower = " Or lower --penalty." if self.learner.settings.penalty else ""
        return DebiasError(f"{self.task} diverged: {symptom}. {self.learner.remedy}{lower}")
