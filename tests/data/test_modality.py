"""A model whose input is a dict of tensors goes through every stage, with no code for images."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import debias_cli
from debias_cli import DebiasError

QUICK = {"steps": 2, "finetune_steps": 30, "batch_size": 32}


class BagOfWords(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(8, 16)
        self.layers = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU())
        self.head = nn.Linear(32, 2)

    def forward(self, input_ids, attention_mask):
        features = self.layers(self.words(input_ids)) * attention_mask[..., None]
        return self.head(features.sum(dim=1))


def sentences(size, follows):
    """The first word gives the class. The second is a shortcut, and the third is padding."""
    labels = torch.arange(size) % 2
    cues = torch.where(torch.arange(size) // 2 % 10 < 10 * follows, labels, 1 - labels)
    ids = torch.stack([labels, 2 + cues, 4 + torch.arange(size) % 3], dim=1)
    mask = torch.tensor([True, True, False])
    pairs = zip(ids, labels.tolist(), strict=True)
    return [({"input_ids": row, "attention_mask": mask}, label) for row, label in pairs], cues


@pytest.fixture(scope="module")
def biased():
    torch.manual_seed(0)
    network, (data, cues) = BagOfWords(), sentences(40, 0.5)
    batch, optimiser = (
        torch.utils.data.default_collate(data)[0],
        torch.optim.Adam(network.parameters()),
    )
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(**batch), cues).backward()
        optimiser.step()
    return network.eval()


def test_a_model_of_token_ids_is_repaired_exported_and_evaluated(biased, tmp_path):
    (train, cues), (val, more) = sentences(200, 0.9), sentences(120, 0.5)
    given = {"val": val, "attributes": {"cue": torch.cat([cues, more])}, "group": "cue"}
    repair = debias_cli.repair(biased, train, tmp_path, **given, **QUICK)
    exported = BagOfWords()
    exported.load_state_dict(load_file(repair.path / "model.safetensors"))
    found = debias_cli.evaluate(exported.eval(), val, baseline=biased, groups={"cue": more})
    assert (found.baseline.worst_group_accuracy, found.worst_group_accuracy) == (0, 1)
    assert found.sparsity == pytest.approx(0.5, abs=0.01)
    assert repair.report.exists()


@pytest.mark.parametrize("option", [{"onnx": True}, {"pattern": "channels"}])
def test_a_file_that_needs_one_tensor_is_refused_before_training(biased, tmp_path, option):
    with pytest.raises(DebiasError, match="takes several: input_ids, attention_mask"):
        debias_cli.repair(biased, sentences(40, 0.9)[0], tmp_path, **option)
    assert not (tmp_path / "candidates").exists()
