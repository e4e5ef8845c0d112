"""How the samples' losses make one loss: their mean, or a comparison between environments."""

import torch
from torch import Tensor, nn

from debias_cli.base.options.settings import Settings
from debias_cli.base.task import Task
from debias_cli.training.losses import mean_where


class Objective(nn.Module):
    """ERM, IRMv1 (arXiv:1907.02893), V-REx (arXiv:2003.00688) or GroupDRO (arXiv:1911.08731).

    A penalty applies from the first step, since the checkpoint has had the papers' warm-up.
    """

    log_shares: Tensor
    """DRO's weight on each environment, before the softmax."""

    def __init__(self, task: Task, settings: Settings, environments: int) -> None:
        super().__init__()
        self.task, self.settings = task, settings
        self.register_buffer("log_shares", torch.zeros(environments))

    def forward(
        self, logits: Tensor, labels: Tensor, margins: Tensor, environments: Tensor
    ) -> dict[str, Tensor]:
        kind, losses = self.settings.objective, self.task.losses(logits, labels, margins)
        if kind == "erm":
            return {"cross_entropy": losses.mean()}
        sizes = self._totals(torch.ones_like(losses), environments)
        present, sizes = sizes > 0, sizes.clamp(min=1)
        risks = self._totals(losses, environments) / sizes
        if kind == "dro":
            self.log_shares += self.settings.dro_step * risks.detach()
            return {"cross_entropy": risks @ self.log_shares.softmax(dim=0)}
        risk = mean_where(present, risks)
        if kind == "rex":
            deviations = risks - risk
        else:
            slopes = self.task.slopes(logits, labels, margins)
            deviations = self._totals(slopes, environments) / sizes
        penalty = self.settings.penalty * mean_where(present, deviations.square())
        return {"cross_entropy": risk, kind: penalty}

    def _totals(self, values: Tensor, environments: Tensor) -> Tensor:
        return values.new_zeros(len(self.log_shares)).index_add(0, environments, values)
