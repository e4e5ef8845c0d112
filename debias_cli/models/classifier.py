"""One interface to any network, which gives its logits, embeddings and shallow features."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils._pytree import tree_map

from debias_cli.base.process_group import SINGLE_PROCESS, ProcessGroup
from debias_cli.base.task import Task, task_of
from debias_cli.base.tensors import Tensors, as_arguments, first, mapped
from debias_cli.models import padding
from debias_cli.models.body import Body
from debias_cli.models.layers import Layers, Tap, as_logits, is_transposed_linear, tensors_in
from debias_cli.models.onnx_file import Session
from debias_cli.models.probabilities import by_class
from debias_cli.models.prunable import Weight, weights_in


class BatchOutputs(NamedTuple):
    logits: Tensor
    embeddings: Tensor
    """The input to the classification head."""
    shallow: Tensor | None = None
    """An early layer's mean and maximum for each channel, if they were requested."""


class ExecutionMode(NamedTuple):
    """How a network is run. See `models.execution` for which is fastest."""

    channels_last: bool = False
    bfloat16: bool = False


class Classifier(nn.Module):
    """A network that returns its logits and its embeddings.

    It stays in eval mode even during training. The repair's batches are resampled and so are unlike
    the data, and they must not change the batch norms' running statistics.
    """

    skips: Body | None = None
    """If set, the inputs are this body's cached activations, and the body is skipped."""

    def __init__(self, network: nn.Module, layers: Layers) -> None:
        super().__init__()
        self.network, self.layers = network, layers
        self.mode, self.processes = ExecutionMode(), SINGLE_PROCESS
        self.eval()

    @contextmanager
    def running(
        self, mode: ExecutionMode, processes: ProcessGroup = SINGLE_PROCESS
    ) -> Iterator[None]:
        """Use `mode` in the block. Each process runs a shard of a batch, and gets every output."""
        self.mode, self.processes = mode, processes
        try:
            yield
        finally:
            self.mode, self.processes = ExecutionMode(), SINGLE_PROCESS

    @property
    def task(self) -> Task:
        return task_of(self.layers.multi_label)

    @property
    def head(self) -> nn.Module:
        return self.network.get_submodule(self.layers.head.name)

    def train(self, mode: bool = True) -> "Classifier":
        return super().train(False)

    def forward(
        self,
        inputs: Tensors,
        weights: Mapping[str, Tensor] | None = None,
        shallow: bool = False,
        restyle: Callable[[Tensor], Tensor] | None = None,
    ) -> BatchOutputs:
        """Run one forward pass, using `weights` in place of the parameters of the same names.

        `restyle` changes the early layer's output, which it gets as (batch, channels, positions).
        """
        run = partial(self._run, weights=weights, shallow=shallow, restyle=restyle)
        return self.layers.in_passes(run, inputs)

    def _run(
        self,
        inputs: Tensors,
        weights: Mapping[str, Tensor] | None,
        shallow: bool,
        restyle: Callable[[Tensor], Tensor] | None = None,
    ) -> BatchOutputs:
        layers, find = self.layers, self.network.get_submodule
        seen: dict[str, Tensor] = {}
        count, inputs = len(first(inputs)), mapped(self.processes.shard, inputs)
        own = len(first(inputs))
        # The user's own network may call squeeze(), and would then lose the batch dimension.
        if own == 1 and not layers.padding_mask:
            inputs = mapped(lambda tensor: torch.cat([tensor, tensor]), inputs)
            restyle = restyle and partial(_restyled_twice, restyle)
        mask = layers.mask_of(inputs)
        # A multi-label answer thresholds a probability, and under a softmax that depends on every
        # logit, so the head's logits can't be used one by one.
        at_head = layers.squashed and not (layers.multi_label and layers.squash == "softmax")

        def read_head(_: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
            seen["head"] = output.clone() if at_head else output
            if layers.features is None and mask is not None and output.dim() == 3:
                # A decoder's head sees every position, and the network then picks one. The head's
                # input is attached to its output, so that the network picks the embedding too.
                return torch.cat([output.float(), arguments[0].float()], dim=2)
            if layers.features is None:
                seen["embeddings"] = _by_channel(arguments[0], layers.head).mean(2)
            # In bfloat16, a probability near 1 would lose its logit.
            return output.float() if layers.squash else output

        def read_features(tap: Tap, _: nn.Module, __: Any, output: Any) -> None:
            seen["embeddings"] = padding.mean_of(_by_channel(output, tap), mask)

        def read_early(_: nn.Module, __: Any, output: Any) -> None:
            maps = _by_channel(output, layers.early)
            seen["shallow"] = torch.cat(
                [padding.mean_of(maps, mask), padding.max_of(maps, mask)], dim=1
            )

        with ExitStack() as hooks:
            hooks.enter_context(self.head.register_forward_hook(read_head))
            if tap := layers.features:
                hooks.enter_context(
                    find(tap.name).register_forward_hook(partial(read_features, tap))
                )
            if shallow:
                hooks.enter_context(find(layers.early.name).register_forward_hook(read_early))
            if restyle:
                change = partial(_changed, restyle, layers.early)
                hooks.enter_context(find(layers.early.name).register_forward_hook(change))
            for module in self.network.modules() if torch.is_grad_enabled() else ():
                if isinstance(module, nn.RNNBase):
                    _let_train(module, hooks)
            if self.mode.bfloat16:
                hooks.enter_context(torch.autocast(first(inputs).device.type, torch.bfloat16))
            if self.mode.channels_last:
                inputs = first(inputs).contiguous(memory_format=torch.channels_last)
            if self.skips:
                inputs = hooks.enter_context(self.skips.skipped(self.network, first(inputs)))
            output = functional_call(self.network, dict(weights or {}), *as_arguments(inputs))
        if "embeddings" not in seen:
            output, seen["embeddings"] = output.logits.tensor_split([layers.width], dim=1)
        if at_head:
            logits = as_logits(seen["head"], multi_label=layers.multi_label)
        else:
            logits = layers.logits_of(output)
        if layers.joined:
            logits = by_class(logits, layers.joined)
        logits, embeddings, *early = (
            self.processes.gather(part[:own].float(), count)
            for part in (logits, seen["embeddings"], *([seen["shallow"]] if shallow else []))
        )
        return BatchOutputs(logits, embeddings, *early)

    def prunable(self) -> dict[str, nn.Parameter]:
        """Return every convolution and linear weight that can be pruned, except the head's."""
        parameters = dict(self.network.named_parameters())
        return {
            name: parameters[name] for name, each in self._weights.items() if each.keeps_zeros()
        }

    def transposed(self) -> list[bool]:
        """For each of the prunable weights, return whether it has its inputs as rows."""
        weights = self._weights
        return [is_transposed_linear(weights[name].module) for name in self.prunable()]

    def essential(self) -> dict[str, Tensor]:
        """For each weight under weight or spectral norm, mark the entries that must be kept."""
        return {name: w.essential() for name, w in self._weights.items() if w.gain is not None}

    @torch.no_grad()
    def zeros(self) -> dict[str, tuple[int, int]]:
        """Count the zeros and the entries of each weight outside the head, as its layer uses it."""
        if sessions := [each for each in self.network.children() if isinstance(each, Session)]:
            return {"file": sessions[0].zeros}
        values = ((name, each.value()) for name, each in self._weights.items())
        return {name: (int((value == 0).sum()), value.numel()) for name, value in values}

    def sparsity(self) -> float:
        zeros, total = map(sum, zip(*self.zeros().values(), strict=True))
        return zeros / total

    @property
    def _weights(self) -> dict[str, Weight]:
        heads = [self.head, *map(self.network.get_submodule, self.layers.twins)]
        found = {id(each.source): each for each in weights_in(self.network, heads)}
        return {n: found[id(p)] for n, p in self.network.named_parameters() if id(p) in found}


def _let_train(recurrent: nn.RNNBase, undo: ExitStack) -> None:
    """Put an RNN in training mode without dropout, which cuDNN's backward pass requires."""
    undo.callback(vars(recurrent).update, training=recurrent.training, dropout=recurrent.dropout)
    recurrent.training, recurrent.dropout = True, 0.0


def _restyled_twice(restyle: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """Restyle a batch that holds one input twice."""
    return restyle(maps[:1]).repeat(2, 1, 1)


def _changed(change: Callable[[Tensor], Tensor], tap: Tap, _: Any, __: Any, output: Any) -> Any:
    """Apply `change` to the first tensor that a layer returns, unless it has just one position."""
    features, maps = next(tensors_in(output)), _by_channel(output, tap)
    if maps.shape[2] == 1:
        return output
    shape = features.movedim(tap.channel_axis, 1).shape
    changed = change(maps).reshape(shape).movedim(1, tap.channel_axis)
    return tree_map(lambda part: changed if part is features else part, output)


def _by_channel(output: Any, tap: Tap) -> Tensor:
    """Return a layer's output in the shape (batch, channels, positions)."""
    features = next(tensors_in(output)).movedim(tap.channel_axis, 1)
    return features.reshape(*features.shape[:2], -1)
