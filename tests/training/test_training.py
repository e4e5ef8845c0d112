import copy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from debias_cli.base.options.loading import LoadOptions
from debias_cli.base.options.settings import MIXES, Settings
from debias_cli.base.runtime import Runtime
from debias_cli.data.groups.groups import Groups
from debias_cli.data.vision.augment import augment, erase
from debias_cli.models.inputs.opening import manifest_of, open_checkpoint, open_for_repair
from debias_cli.training.batches import Batches
from debias_cli.training.finetuning import FinetuneLearner
from debias_cli.training.logit_adjustment import LogitAdjustedLearner
from debias_cli.training.loop import Trainer
from debias_cli.training.masking import GumbelLearner, ThresholdLearner
from debias_cli.training.methods.sfp import FeaturePruning, SfpSettings
from debias_cli.training.taskset import TaskSet


@pytest.fixture
def trainer(bed):
    def build(kind=ThresholdLearner, **options):
        checkpoint = open_checkpoint(bed.model, bed.table, LoadOptions(), print)
        listing = open_for_repair(bed.table, None, LoadOptions()).listing(["train"])
        manifest, settings = manifest_of(listing, checkpoint), SfpSettings(batch_size=16, **options)
        rows = manifest.rows("train")
        labels = manifest.labels[rows]
        task = TaskSet.balanced(Groups(rows, labels, rows % 2, rows % 2 != labels))
        batches = Batches(
            manifest, task, "mask", settings, Runtime.of(Settings.of({"device": "cpu"}))
        )
        return Trainer(kind(checkpoint.classifier(), task, settings), batches, 6, "Masking")

    return build


@pytest.mark.parametrize("term", ["contrastive", "cross_entropy"])
def test_each_loss_reaches_every_layer_of_the_mask_and_no_weight(trainer, term):
    made = trainer()
    made.learner(next(made.batches.between(0, 1)), 0.5)[term].backward()
    assert all(logits.grad.any() for logits in made.learner.mask.logits)
    assert all(weight.grad is None for weight in made.learner.classifier.parameters())


def test_the_mask_gains_nothing_by_moving_every_embedding_the_same_way(trainer):
    made = trainer()
    batch = next(made.batches.between(0, 1))
    before = made.learner(batch, 0.5)["contrastive"].item()
    pool = made.learner.classifier.network.global_pool
    pool.register_forward_hook(lambda _, __, output: output + 10)
    assert made.learner(batch, 0.5)["contrastive"].item() == pytest.approx(before, rel=1e-3)


def test_masking_takes_one_pass_a_batch_and_changes_only_the_weights_it_prunes(trainer):
    made, passes = trainer(), []
    network = made.learner.train().classifier.network
    before, logits = copy.deepcopy(network.state_dict()), made.learner.mask.logits[0].clone()
    network.register_forward_hook(lambda *_: passes.append(1))
    made.fit()
    assert len(passes) == 6
    before |= {name: before[name] * kept for name, kept in made.learner.keep.items()}
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert not torch.equal(made.learner.mask.logits[0], logits)


class Reads(TorchDispatchMode):
    """Notes each operation whose result the interpreter must wait for."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags):
            by_numbers = "aten.index." in str(operation) and arguments[1][0].dtype == torch.long
            self.seen += [] if by_numbers else [str(operation)]
        return operation(*arguments, **(options or {}))


@pytest.mark.parametrize(
    "kind",
    [
        ThresholdLearner,
        GumbelLearner,
        LogitAdjustedLearner,
        lambda *arguments: FinetuneLearner(*arguments, FeaturePruning),
    ],
)
def test_a_step_reads_no_value_back(trainer, kind):
    made = trainer(kind, mix=MIXES, objective="dro")
    batch = next(made.batches.between(1, 2))
    with Reads() as reads:
        loss = made.step(batch, 0.9)["cross_entropy"]
        assert not reads.seen
        loss.item()
    assert reads.seen


@pytest.mark.parametrize(("kind", "mirrored"), [("warp", 0), ("flip", 0.5)])
def test_images_move_a_little_and_are_mirrored_only_on_request(kind, mirrored):
    images = torch.zeros(400, 1, 32, 64)
    images[..., 16] = 1
    columns = augment(images, kind, np.random.default_rng(0))[:, 0, 16].argmax(dim=1)
    assert (columns > 32).float().mean().item() == pytest.approx(mirrored, abs=0.06)
    assert 3 <= (torch.minimum(columns, 63 - columns) - 16).abs().max() <= 7


def test_one_rectangle_is_erased_in_the_given_share_of_the_images():
    blank = erase(torch.ones(400, 3, 40, 80), 0.5, np.random.default_rng(0)) == 0
    blank = blank[blank.flatten(1).any(dim=1)].all(dim=1)
    heights, widths = blank.any(dim=2).sum(dim=1), blank.any(dim=1).sum(dim=1)
    assert len(blank) == pytest.approx(200, abs=25)
    assert torch.equal(blank.flatten(1).sum(dim=1), heights * widths)
    assert (heights.min(), heights.max()) == pytest.approx((8, 20), abs=1)
    assert (widths.min(), widths.max()) == pytest.approx((16, 40), abs=1)


@pytest.mark.parametrize(("kind", "shape"), [("none", (4, 3, 8, 8)), ("flip", (4, 8))])
def test_inputs_are_left_alone_on_request_or_when_they_are_not_images(kind, shape):
    inputs = torch.rand(shape)
    assert torch.equal(augment(inputs, kind, np.random.default_rng(0)), inputs)
