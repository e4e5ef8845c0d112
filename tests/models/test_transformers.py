"""A transformers folder goes in, and one that plain transformers loads comes out."""

import json

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from support import PROBE, QUICK, SIDE, embedded, evaluation, inspection, ok, refused, settled

from debias_cli.data.vision.preprocessing import trial_picture
from debias_cli.data.vision.transformers_processor import Processor


def vit(**labels):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=SIDE, patch_size=8, num_hidden_layers=4, **sizes, **labels
    )
    processor = transformers.ViTImageProcessor(size={"height": SIDE, "width": SIDE})
    return transformers.ViTForImageClassification(config), processor


def resnet(**labels):
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 16], depths=[1, 1], **labels
    )
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": SIDE})
    return settled(transformers.ResNetForImageClassification(config)), processor


def saved(folder, parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def their_logits(folder, bed, samples):
    model = transformers.AutoModelForImageClassification.from_pretrained(folder, dtype="float32")
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    images = [Image.open(bed.table.parent / path) for path in samples["path"]]
    with torch.no_grad():
        return model(**processor(images, return_tensors="pt")).logits


@pytest.mark.parametrize("make", [vit, resnet])
@pytest.mark.parametrize(
    "labels", [{"id2label": {0: "shirt", 1: "coat"}}, {"num_labels": 2}, {"num_labels": 1}]
)
def test_in_and_back_out(bed, tmp_path, make, labels):
    network, processor = make(**labels)
    folder, run = saved(tmp_path / "model", [network.half(), processor]), tmp_path / "run"
    samples, logits = embedded(run, folder, bed.table)
    expected = their_logits(folder, bed, samples)
    torch.testing.assert_close(logits[:, -expected.shape[1] :], expected)
    ok("cluster", run)
    ok("prune", run, "--method", "remix", "--allow-class-loss", *QUICK)

    before, after = (load_file(f / "model.safetensors") for f in (folder, run / "model"))
    assert {k: (t.shape, t.dtype) for k, t in after.items()} == {
        k: (t.shape, t.dtype) for k, t in before.items()
    }
    _, again = embedded(tmp_path / "again", run / "model", bed.table)
    expected = their_logits(run / "model", bed, samples)
    torch.testing.assert_close(again[:, -expected.shape[1] :], expected)
    found = inspection(run / "model")["model"]
    assert found["sparsity"] >= 0.5
    assert found["classes"] == (["shirt", "coat"] if "id2label" in labels else ["coat", "shirt"])


def test_overrides_travel_into_the_processor(bed, tmp_path):
    folder, run = saved(tmp_path / "model", resnet(num_labels=2)), tmp_path / "run"
    options = ("--image-size", 24, "--crop-pct", 0.75, "--mean", 0.2, "--std", 0.3)
    ok("run", folder, bed.table, "--out", run, "--keep-class-order", *options, *PROBE, *QUICK)
    image = Image.open(bed.table.parent / "images/0.png")
    pixels = transformers.AutoImageProcessor.from_pretrained(run / "model")(image).pixel_values[0]
    middle = torch.tensor(image.getpixel((4, 4))) / 255
    assert pixels.shape == (3, 24, 24)
    torch.testing.assert_close(torch.as_tensor(pixels)[:, 0, 0], (middle - 0.2) / 0.3)


def test_without_a_processor_the_architectures_is_used(tmp_path):
    found = inspection(saved(tmp_path, vit(num_labels=2)[:1]))["model"]["preprocessing"]
    assert (found["image_size"], found["mean"]) == ([SIDE, SIDE], [0.5] * 3)


def test_two_outputs_of_one_name_are_told_apart(tmp_path):
    folder = saved(tmp_path, vit(id2label={0: "crane", 1: "dock, pier", 2: "crane"}))
    assert inspection(folder)["model"]["classes"] == ["crane", "dock, pier", "crane (2)"]


def test_a_partial_load_is_an_error(tmp_path):
    file = saved(tmp_path, vit(num_labels=2)) / "model.safetensors"
    save_file({k: t for k, t in load_file(file).items() if k != "classifier.bias"}, file)
    assert "Missing keys: classifier.bias" in refused("inspect", tmp_path)


def test_a_folders_own_code_is_not_run(tmp_path):
    (tmp_path / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "net.Config", "AutoModelForImageClassification": "net.Net"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "net", "auto_map": classes}))
    assert "transformers can't load" in refused("inspect", tmp_path)
    assert not (tmp_path / "ran").exists()


SMALL = {"size": {"shortest_edge": 40}, "crop_size": {"height": SIDE, "width": SIDE}}
PROCESSORS = {
    "MobileViT": SMALL,
    "Levit": SMALL,
    "EfficientNet": {"size": SMALL["crop_size"], "rescale_offset": True},
    "ConvNext": {"size": {"shortest_edge": 384}},
    "ViT": {"size": SMALL["crop_size"]},
}


@pytest.mark.parametrize("kind", PROCESSORS)
def test_an_option_changes_only_its_own_value(tmp_path, kind, caplog):
    getattr(transformers, f"{kind}ImageProcessor")(**PROCESSORS[kind]).save_pretrained(tmp_path)
    own = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    before, picture = Processor.of(own, 3), trial_picture()
    halved = before.updated({"std": [2 * value for value in before.std]})
    halved.processor.save_pretrained(tmp_path)
    exported = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    assert type(exported) is type(own)
    torch.testing.assert_close(exported(picture).pixel_values[0], halved(picture))
    nudged = before.updated(
        {key: [v + 1e-6 for v in getattr(before, key)] for key in ("mean", "std")}
    )
    assert nudged.agrees_with(before)
    assert not halved.agrees_with(before)
    larger, red = before.updated({"image_size": (400, 400)}), Image.new("RGB", (50, 50), "red")
    assert larger(red).shape == (3, 400, 400)
    torch.testing.assert_close(larger(red)[:, 9, 9], before(red)[:, 9, 9])
    assert "general processor" not in caplog.text


def test_a_multi_label_checkpoint_is_never_scored_by_its_highest_output_unasked(bed, tmp_path):
    folder = saved(tmp_path / "m", vit(num_labels=2, problem_type="multi_label_classification"))
    out = "--out", tmp_path / "run", "--keep-class-order"
    for command, *rest in (["evaluate"], ["inspect"], ["audit", *out], ["run", *out]):
        assert "is multi-label" in refused(command, folder, bed.table, *rest).split(". ")[0]
    assert len(evaluation(folder, bed.table, "--multi-label")["labels"]) == 2
    ok("run", folder, bed.table, *out, "--no-multi-label", *PROBE, *QUICK)
    assert len(evaluation(tmp_path / "run/model", bed.table)["classes"]) == 2


def test_a_model_of_another_kind_is_named(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    sizes |= {"num_hidden_layers": 1}
    for model in (
        transformers.BertModel(transformers.BertConfig(**sizes)),
        transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**sizes)),
    ):
        message = refused("inspect", saved(tmp_path / model.config.model_type, [model]))
        assert f"is a {type(model).__name__}, which has no head" in message.split(". ")[0]
