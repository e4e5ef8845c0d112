"""SigLIP and CLIP as classifiers, checked against transformers' own two towers."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from support import evaluation, ok, refused, report, write_table
from tiny_encoder import LENGTH, make_encoder

import debias_cli
from debias_cli.models.zero_shot import TEMPLATE

CLASSES = ("--classes", "red,blue")


def with_processor(folder, kind):
    sizes = {"size": {"height": 32, "width": 32}}
    if kind == "CLIP":
        sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    getattr(transformers, f"{kind}ImageProcessor")(**sizes).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    folder = make_encoder(tmp_path_factory.mktemp("siglip"), template=TEMPLATE.lower())
    return with_processor(folder, "Siglip")


@pytest.fixture(scope="module")
def clip(tmp_path_factory, siglip):
    folder, own = tmp_path_factory.mktemp("clip"), json.loads((siglip / "config.json").read_text())
    size = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    size |= {"num_hidden_layers": 2, "initializer_factor": 3.0}
    text = size | {"vocab_size": own["text_config"]["vocab_size"], "eos_token_id": 2}
    text |= {"max_position_embeddings": LENGTH, "bos_token_id": 0, "pad_token_id": 0}
    vision = size | {"image_size": 32, "patch_size": 8}
    torch.manual_seed(0)
    config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=12)
    transformers.CLIPModel(config).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast.from_pretrained(siglip).save_pretrained(folder)
    return with_processor(folder, "CLIP")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The place gives the colour that the prompts name, and only a green tint shows the class."""
    folder, rng, rows = tmp_path_factory.mktemp("tints"), np.random.default_rng(0), []
    for number, split in enumerate(["train"] * 300 + ["val"] * 120 + ["test"] * 120):
        label = number % 2
        place = label if rng.random() < (0.5 if split == "test" else 0.85) else 1 - label
        pixels = rng.uniform(0, 100, (36, 40, 3))
        pixels[..., 1] += 150 * label
        pixels[..., 2 * place] += 150
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        rows.append([f"{number}.png", ("red", "blue")[label], split, ("land", "sea")[place]])
    return write_table(folder / "data.csv", rows, ["path", "label", "split", "place"])


def pictures(table, count):
    return [Image.open(table.with_name(f"{420 + n}.png")) for n in range(count)]


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_the_answers_are_those_of_the_two_towers(kind, table, request):
    folder, names = request.getfixturevalue(kind), ["red", "blue", "a lake"]
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    prompts = [TEMPLATE.format(name).lower() for name in names]
    ids = tokenizer(prompts, padding="max_length", max_length=LENGTH, truncation=True)["input_ids"]
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    pixels = processor(pictures(table, 120), return_tensors="pt")["pixel_values"]
    both = transformers.AutoModel.from_pretrained(folder)
    theirs = both(input_ids=torch.tensor(ids), pixel_values=pixels).logits_per_image.argmax(dim=1)
    ours = debias_cli.evaluate(folder, table, classes=names).predictions["predicted"]
    assert ours.tolist() == [names[n] for n in theirs]


def test_the_default_repairs_only_the_head_and_plain_transformers_loads_it(siglip, table, tmp_path):
    given = (siglip, table, *CLASSES, "--unseen", "--out", tmp_path, "--group", "place")
    ok("run", *given, "--no-report")
    assert [*report(tmp_path)["candidates"]] == ["original", "head"]
    scored = evaluation(tmp_path / "model", table, "--baseline", siglip, "--group", "place")
    assert scored["worst_group_accuracy"] > 0.8 > 0.5 > scored["baseline"]["worst_group_accuracy"]
    tower = load_file(siglip / "model.safetensors")["vision_model.post_layernorm.weight"]
    assert torch.equal(load_file(tmp_path / "model/model.safetensors")["norm.weight"], tower)

    classify = transformers.pipeline("image-classification", str(tmp_path / "model"))
    answers = [each[0]["label"] for each in classify(pictures(table, 120))]
    assert np.mean(np.array(answers) == ["red", "blue"] * 60) == pytest.approx(scored["accuracy"])
    assert ok("export", tmp_path, "--method", "auto")

    ok(
        "prune",
        tmp_path,
        "--group",
        "place",
        "--sparsity",
        0.3,
        "--finetune-steps",
        2,
        "--steps",
        1,
    )
    assert {"refit", "remix"} <= {*report(tmp_path)["candidates"]}


def test_prompts_describe_classes_whose_names_do_not(siglip, table):
    def accuracy(prompts):
        return evaluation(siglip, table, *CLASSES, "--prompts", prompts)["accuracy"]

    assert accuracy("blue,red") == pytest.approx(
        1 - evaluation(siglip, table, *CLASSES)["accuracy"]
    )


def test_a_model_that_cannot_be_prompted_as_asked_is_refused(siglip, table, bed):
    assert "--classes" in refused("evaluate", siglip, table)
    assert "one for each class" in refused("evaluate", siglip, table, *CLASSES, "--prompts", "red")
    assert "head of its own" in refused("evaluate", bed.model, bed.table, "--prompts", "a,b")
