"""The training loop."""

from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from debias_cli.base.errors import DebiasError, first_line
from debias_cli.training.batches import Batch, Batches
from debias_cli.training.checkpointer import Checkpointer, Snapshot
from debias_cli.training.learner import Learner

CHECK_EVERY = 10
"""The number of steps between looks at the loss, each of which makes a GPU wait."""
OPTIMISER = "optimiser"


class DivergedError(DebiasError):
    """The loss, a gradient or an output stopped being finite."""


class Trainer:
    """Runs a learner's steps, and records each step's losses in `history`."""

    def __init__(self, learner: Learner, batches: Batches, steps: int, title: str) -> None:
        self.learner, self.batches, self.steps, self.title = learner, batches, steps, title
        self.first = next(batches.between(0, 1))
        learner.prepare(self.first)
        self.optimiser = learner.optimiser()
        self.full_rates = [group["lr"] for group in self.optimiser.param_groups]
        self.history: list[dict[str, float]] = []
        self._losses: nn.Module = learner
        if batches.runtime.processes.size > 1:  # a network may have a head that only training calls
            self._losses = DistributedDataParallel(learner, find_unused_parameters=True)

    def fit(self, checkpointer: Checkpointer | None = None) -> None:
        start, stop = len(self.history), self.steps
        progress, pending = self.batches.runtime.progress, []
        progress(self.title, start, stop)
        for done, batch in enumerate(self.batches.between(start, stop), start + 1):
            pending.append(self.step(batch, elapsed=(done - 0.5) / stop))
            due = checkpointer and done < stop and checkpointer.is_due(done, stop)
            if due or done % CHECK_EVERY == 0 or done == stop:
                self._record(pending)
                pending = []
            if checkpointer and due:
                checkpointer.save(self.snapshot())
            progress(self.title, done, stop)
        self.learner.finish()

    def snapshot(self) -> Snapshot:
        tensors = self.learner.training_state()
        for index, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"{OPTIMISER}.{index}.{name}": value for name, value in state.items()}
        notes = {"history": self.history, "found": self.learner.found, "rates": self.full_rates}
        return Snapshot({name: t.detach().cpu().contiguous() for name, t in tensors.items()}, notes)

    @torch.no_grad()
    def restore(self, snapshot: Snapshot) -> None:
        own, notes = self.learner.training_state(), snapshot.notes
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        weights = [weight for group in self.optimiser.param_groups for weight in group["params"]]
        for name, saved in snapshot.tensors.items():
            if name in own:
                own[name].copy_(saved)
            elif name.startswith(f"{OPTIMISER}."):  # a save may hold other tensors too
                _, index, kind = name.split(".")
                # A fused optimiser reads its state in the order of the weight's own memory.
                like = saved if kind == "step" else weights[int(index)]
                states[int(index)][kind] = torch.empty_like(like).copy_(saved)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": states})
        self.history, self.full_rates = list(notes["history"]), notes["rates"]
        self.learner.found = dict(notes["found"])

    def step(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        """Take one step, without reading any value, since that would make a GPU wait."""
        for group, full in zip(self.optimiser.param_groups, self.full_rates, strict=True):
            group["lr"] = full * self.learner.rate(elapsed)
        self.optimiser.zero_grad()
        with torch.enable_grad():  # a caller may be inside no_grad
            terms = self._losses(batch, elapsed)
            summed = [term for name, term in terms.items() if name not in self.learner.metrics]
            try:
                torch.stack(summed).sum().backward()
            except AssertionError as error:  # as Reformer's own backward pass raises
                raise DebiasError(
                    "The model gives no gradients in eval mode, in which debias trains it: "
                    f"{first_line(error)} Give --method dfr or afr, which train only its head."
                ) from error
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

    def diverged(self, symptom: str) -> DivergedError:
        lower = " Or lower --penalty." if self.learner.settings.penalty else ""
        return DivergedError(f"{self.title} diverged: {symptom}. {self.learner.remedy}{lower}")
