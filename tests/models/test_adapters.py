"""peft adapters, some of ImageNet's classes, and models that take blue first."""

import copy
import json
import shutil
from functools import partial

import peft
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from support import (
    QUICK,
    SIDE,
    embedded,
    evaluation,
    inspection,
    make_model,
    ok,
    plain_timm,
    refused,
    report,
)
from timm.data import create_transform, resolve_model_data_config

KINDS = {
    "lora": peft.LoraConfig,
    "dora": partial(peft.LoraConfig, use_dora=True),
    "loha": peft.LoHaConfig,
    "vera": peft.VeraConfig,
    "pissa": partial(peft.LoraConfig, init_lora_weights="pissa"),
    "olora": partial(peft.LoraConfig, init_lora_weights="olora"),
    "patterns": partial(
        peft.LoraConfig, alpha_pattern={"q_proj": 64}, rank_pattern={"layers.1.attention.v_proj": 4}
    ),
}
UNREPEATABLE = {
    "PiSSA": partial(peft.LoraConfig, init_lora_weights="pissa_niter_1"),
    "LoRA-GA": partial(peft.LoraConfig, init_lora_weights="lora_ga"),
    "LILY": peft.LilyConfig,
}


def tuned(network, folder, targets, head, kind="lora"):
    torch.manual_seed(0)
    adapted = peft.get_peft_model(
        network, (KINDS | UNREPEATABLE)[kind](r=2, target_modules=targets, modules_to_save=head)
    )
    with torch.no_grad():
        for weight in filter(lambda each: each.requires_grad, adapted.parameters()):
            weight.add_(0.2 * torch.randn_like(weight))
    adapted.save_pretrained(folder)
    return adapted.eval()


def pictures(bed, samples):
    return [Image.open(bed.table.parent / path) for path in samples["path"]]


def timm_logits(network, images):
    transform = create_transform(**resolve_model_data_config(network))
    return network(torch.stack([transform(image) for image in images]))


@pytest.fixture
def vit(tmp_path):
    """A base of five classes, its processor, and the same with a new head of two."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=SIDE, patch_size=8, num_hidden_layers=2, num_labels=5, **sizes
    )
    transformers.ViTForImageClassification(config).save_pretrained(base := tmp_path / "base")
    processor = transformers.ViTImageProcessor(size={"height": SIDE, "width": SIDE})
    processor.save_pretrained(base)
    load = transformers.ViTForImageClassification.from_pretrained
    return load(str(base), num_labels=2, ignore_mismatched_sizes=True), processor


@pytest.mark.parametrize("kind", [*KINDS, "names of transformers 4"])
def test_an_adapter_over_transformers_gives_peft_s_logits(bed, tmp_path, vit, kind):
    folder, (network, processor) = tmp_path / "adapter", vit
    targets = ["q_proj", "v_proj"]
    adapted = tuned(network, folder, targets, ["classifier"], kind if kind in KINDS else "patterns")
    if kind not in KINDS:
        old = {
            "layers.": "encoder.layer.",
            "q_proj": "attention.query",
            "v_proj": "attention.value",
        }
        tensors = load_file(folder / "adapter_model.safetensors")
        for new, name in old.items():
            tensors = {key.replace(new, name): tensor for key, tensor in tensors.items()}
        save_file(tensors, folder / "adapter_model.safetensors")
        settings = json.loads((folder / "adapter_config.json").read_text())
        settings["target_modules"] = ["query", "value"]
        settings["alpha_pattern"] = {"query": 64}
        settings["rank_pattern"] = {"layer.1.attention.attention.value": 4}
        (folder / "adapter_config.json").write_text(json.dumps(settings))
    samples, logits = embedded(tmp_path / "run", folder, bed.table)
    wanted = adapted(**processor(pictures(bed, samples), return_tensors="pt")).logits
    assert torch.allclose(logits, wanted, atol=1e-4)
    if kind == "lora":
        ok("cluster", tmp_path / "run")
        ok("prune", tmp_path / "run", "--method", "probe", *QUICK)
        load = transformers.AutoModelForImageClassification.from_pretrained
        whole, faults = load(tmp_path / "run/model", output_loading_info=True)
        assert not any(faults.values())
        assert whole.config.id2label == {0: "coat", 1: "shirt"}


@pytest.mark.parametrize("kind", UNREPEATABLE)
def test_an_adapter_that_cannot_be_rebuilt_is_refused_by_its_kind(tmp_path, vit, kind):
    tuned(vit[0], tmp_path / "adapter", ["q_proj"], ["classifier"], kind)
    assert kind in refused("inspect", tmp_path / "adapter").split(". ")[0]


def test_an_adapter_beside_its_base_is_not_ignored(bed, tmp_path, vit):
    (network, processor), folder = vit, tmp_path / "both"
    network.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    base = copy.deepcopy(network)
    adapted = tuned(network, folder, ["q_proj"], ["classifier"])
    assert "both a whole model and a peft adapter" in refused("inspect", folder).split(". ")[0]
    choices = {adapted: (folder, "--base", folder), base: (folder / "model.safetensors",)}
    for number, (meant, (model, *options)) in enumerate(choices.items()):
        samples, logits = embedded(run := tmp_path / f"run{number}", model, bed.table, *options)
        wanted = meant(**processor(pictures(bed, samples), return_tensors="pt")).logits
        assert torch.allclose(logits, wanted, atol=1e-4)
        ok("cluster", run)
        ok("taskset", run, "--method", "probe")


def test_an_adapter_beside_its_merged_model_isn_t_applied_twice(bed, tmp_path, vit):
    merged = tuned(
        vit[0], folder := tmp_path / "both", ["q_proj"], ["classifier"]
    ).merge_and_unload()
    merged.save_pretrained(folder)
    vit[1].save_pretrained(folder)
    samples, logits = embedded(tmp_path / "run", folder, bed.table)
    wanted = merged(**vit[1](pictures(bed, samples), return_tensors="pt")).logits
    assert torch.allclose(logits, wanted, atol=1e-4)


def test_an_adapter_without_its_head_is_refused_or_warned_of(tmp_path, vit):
    tuned(vit[0], folder := tmp_path / "adapter", ["q_proj"], None)
    assert "no head of its own" in ok("inspect", folder).stderr
    vit[0].config.save_pretrained(folder)
    assert "the trained head is lost" in refused("inspect", folder)


def test_an_adapter_over_timm_needs_its_base_and_is_exported_whole(bed, tmp_path):
    base, folder, run = make_model(tmp_path / "base", [*"abcde"]), tmp_path / "lora", tmp_path / "r"
    (network := plain_timm(base)).reset_classifier(2)
    adapted = tuned(network, folder, r"layer2.*conv\d", ["fc"])
    assert "--base" in refused("inspect", folder)
    assert "is itself an adapter" in refused("inspect", folder, "--base", folder)
    other = make_model(tmp_path / "other", [*"ab"], "test_efficientnet")
    assert "can't merge" in refused("inspect", folder, "--base", other)
    assert "batch norm statistics" in ok("inspect", folder, "--base", base).stderr
    samples, logits = embedded(run, folder, bed.table, "--base", base)
    assert torch.allclose(logits, timm_logits(adapted, pictures(bed, samples)), atol=1e-4)
    ok("cluster", run)
    assert f"--base {base}" in ok("prune", run, "--method", "probe", *QUICK).stdout
    assert plain_timm(run / "model").pretrained_cfg["label_names"] == ["coat", "shirt"]
    assert not any("lora" in key for key in load_file(run / "model/model.safetensors"))


def test_a_pickled_base_is_trusted_only_if_named_and_while_unchanged(bed, tmp_path):
    torch.save(plain_timm(bed.model), base := tmp_path / "base.pt")
    adapted = tuned(plain_timm(bed.model), folder := tmp_path / "lora", r"layer2.*conv\d", ["fc"])
    settings = json.loads((folder / "adapter_config.json").read_text())
    named = settings | {"base_model_name_or_path": str(base)}
    (folder / "adapter_config.json").write_text(json.dumps(named))
    assert "would run their code" in refused("inspect", folder, "--trust-pickle")
    assert "would run their code" in refused("inspect", folder, "--base", base)
    given = "--base", base, "--trust-pickle"
    samples, logits = embedded(run := tmp_path / "run", folder, bed.table, *given)
    assert torch.allclose(logits, timm_logits(adapted, pictures(bed, samples)), atol=1e-4)
    ok("cluster", run)
    with base.open("ab") as file:
        file.write(b"0")
    assert "has changed" in refused("prune", run, "--method", "probe", *QUICK)


@pytest.mark.parametrize("names", [None, "words"])
def test_some_of_imagenet_s_classes_go_by_id_or_in_words(bed, tmp_path, names):
    model = make_model(tmp_path / "model", list(map(str, range(1000))))
    if names:
        config = json.loads((model / "config.json").read_text())
        words = timm.data.ImageNetInfo().label_descriptions()
        config["label_names"] = [f"{w}." if w in words[:i] else w for i, w in enumerate(words)]
        (model / "config.json").write_text(json.dumps(config))
    folders = {"Golden_Retriever": 207, "n03028079": 497, "n01440764-tench": 0, "chainsaw": 491}
    for place, name in enumerate(folders):
        (tmp_path / "data" / name).mkdir(parents=True)
        for row in bed.rows[5 * place : 5 * place + 5]:
            shutil.copy(bed.table.parent / row[0], tmp_path / "data" / name)
    counts = inspection(model, tmp_path / "data")["data"]["counts"]["train"]
    assert [i for i, count in enumerate(counts.values()) if count] == sorted(folders.values())
    if not names:
        ok("run", model, tmp_path / "data", "--out", tmp_path / "run", *QUICK)
        assert any("no examples for 996" in each for each in report(tmp_path / "run")["warnings"])
        assert plain_timm(tmp_path / "run/model").num_classes == 1000
        (tmp_path / "data/chainsaw").rename(tmp_path / "data/crane")
        assert "n02012849 (crane), n03126707" in refused("inspect", model, tmp_path / "data")


def test_bgr_swaps_the_channels_and_the_export_remembers_it(bed, tmp_path):
    samples, logits = embedded(run := tmp_path / "run", bed.model, bed.table, "--bgr")
    swapped = [Image.merge("RGB", image.split()[::-1]) for image in pictures(bed, samples)]
    assert torch.allclose(logits, timm_logits(plain_timm(bed.model), swapped), atol=1e-4)
    ok("cluster", run)
    ok("prune", run, "--method", "probe", *QUICK)
    assert inspection(run / "model")["model"]["preprocessing"]["bgr"]
    found = evaluation(run / "model", bed.table, "--split", "val")
    assert found["accuracy"] == report(run)["candidates"]["probe"]["validation"]["accuracy"]
    assert "blue first" in (run / "model/README.md").read_text()


def test_bgr_with_a_transformers_processor(bed, tmp_path, vit):
    vit[0].save_pretrained(tmp_path / "base")
    samples, logits = embedded(tmp_path / "run", tmp_path / "base", bed.table, "--bgr")
    swapped = [Image.merge("RGB", image.split()[::-1]) for image in pictures(bed, samples)]
    assert torch.allclose(logits, vit[0](**vit[1](swapped, return_tensors="pt")).logits, atol=1e-4)
