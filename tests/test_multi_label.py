"""Models that give a yes or no for each of several labels."""

import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score
from support import (
    NO_MASK,
    QUICK,
    SIDE,
    debias,
    evaluation,
    inspection,
    make_model,
    ok,
    plain_timm,
    refused,
    report,
)
from timm.data import create_transform, resolve_model_data_config
from torch import nn
from torch.utils.data import TensorDataset

import debias_cli
from debias_cli.base.task import MULTI_LABEL

LABELS = ["Edema", "Pleural Effusion", "Support_Devices"]
SEVERAL = ("--multi-label",)


def logits_of(model, home, rows):
    network = plain_timm(model)
    transform = create_transform(**resolve_model_data_config(network))
    with torch.no_grad():
        return network(torch.stack([transform(Image.open(home / p)) for p in rows["path"]])).numpy()


@pytest.fixture(scope="module")
def chest(tmp_path_factory):
    """Each label brightens a channel. The model's head is fitted to them, though not exactly."""
    home, rng = tmp_path_factory.mktemp("chest"), np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(2, size=(120, 3)), columns=LABELS)
    rows["path"] = [f"{number}.png" for number in rows.index]
    rows["split"] = np.repeat(["train", "val", "test"], [60, 30, 30])
    rows["site"] = np.where((rng.random(120) < 0.75) == rows["Edema"], "east", "west")
    for path, answers in zip(rows["path"], rows[LABELS].to_numpy(), strict=True):
        pixels = rng.integers(100, size=(SIDE, SIDE, 3)) + 60 * answers + rng.integers(80, size=3)
        Image.fromarray(pixels.astype(np.uint8)).save(home / path)
    network, train = plain_timm(make_model(home / "model", LABELS)), rows[:60]
    transform = create_transform(**resolve_model_data_config(network))
    images = torch.stack([transform(Image.open(home / path)) for path in train["path"]])
    features = network.forward_head(network.forward_features(images), pre_logits=True).detach()
    optimiser, wanted = torch.optim.Adam(network.fc.parameters(), 0.05), train[LABELS].to_numpy("f")
    for _ in range(100):
        optimiser.zero_grad()
        nn.BCEWithLogitsLoss()(network.fc(features), torch.tensor(wanted)).backward()
        optimiser.step()
    save_file(network.state_dict(), home / "model" / "model.safetensors")
    rows.to_csv(home / "data.csv", index=False)
    return home, rows


def variant(chest, tmp_path, rows):
    rows.to_csv(tmp_path / "data.csv", index=False)
    return chest[0] / "model", tmp_path / "data.csv", "--images", chest[0], *SEVERAL


def counts(found):
    return {each["name"]: (each["positives"], each["negatives"]) for each in found["labels"]}


def test_the_loss_is_binary_cross_entropy_on_the_row_s_own_output():
    outputs, answers = torch.randn(6, 3), torch.tensor([0, 1, 1, 0, 0, 1])
    asked = torch.arange(6) // 2
    logits = torch.stack([0 * outputs, outputs], dim=2).flatten(1)
    wanted = nn.BCEWithLogitsLoss(reduction="none")(outputs[range(6), asked], answers.float())
    assert torch.allclose(MULTI_LABEL.losses(logits, 2 * asked + answers, 0 * wanted), wanted)


def test_evaluate_gives_each_label_s_auroc_and_rates_at_the_thresholds(chest):
    home, rows = chest
    arguments = home / "model", home / "data.csv", *SEVERAL, "--group", "site"
    found = evaluation(*arguments, "--threshold", 0.3, "--threshold", "pleural_effusion=0.8")
    test, thresholds = rows[90:], [0.3, 0.8, 0.3]
    chances = 1 / (1 + np.exp(-logits_of(home / "model", home, test)))
    schema = Path(__file__).parents[1] / "docs/evaluate.schema.json"
    jsonschema.validate(found, json.loads(schema.read_text()))
    assert found["samples"] == 30
    assert found["accuracy"] == pytest.approx(
        ((chances > thresholds) == test[LABELS]).mean(axis=None)
    )
    for label, own, threshold in zip(found["labels"], chances.T, thresholds, strict=True):
        truth = test[label["name"]].to_numpy(bool)
        assert label["auroc"] == pytest.approx(roc_auc_score(truth, own))
        weights = 1 / test.groupby([label["name"], "site"])["path"].transform("size")
        even = roc_auc_score(truth, own, sample_weight=weights)
        assert label["unbiased_auroc"] == {"site": pytest.approx(even)}
        for group in label["groups"]:
            here = (test["site"] == group["attributes"]["site"]).to_numpy()
            assert group["true_positive_rate"] == (own > threshold)[here & truth].mean()
            assert group["false_positive_rate"] == (own > threshold)[here & ~truth].mean()
    assert "Did you mean 'Edema'" in refused("evaluate", *arguments, "--threshold", "Edena=0.2")
    assert "between 0 and 1" in refused("evaluate", *arguments, "--threshold", 30)
    worst = min(found["labels"], key=lambda label: label["auroc"])
    gated = debias("evaluate", *arguments, "--min-auroc", worst["auroc"] + 1e-6)
    assert gated.exit_code == 3
    assert f"The lowest AUROC is that of {worst['name']}." in gated.stdout


def named(rows):
    return [[name for name in LABELS if row[name]] for _, row in rows.iterrows()]


FORMS = {
    "bars": lambda r: {"Finding Labels": ["|".join(each) or "No Finding" for each in named(r)]},
    "commas": lambda r: {"labels": [", ".join(each).upper() for each in named(r)]},
    "lists": lambda r: {"labels": list(map(str, named(r)))},
    "indices": lambda r: {"label": [" ".join(str(LABELS.index(n)) for n in e) for e in named(r)]},
    "multi-hot": lambda r: {"labels": list(map(str, r[LABELS].to_numpy().tolist()))},
    "signs": lambda r: 2 * r[LABELS[::-1]] - 1,
    "words": lambda r: r[LABELS].replace({0: "No", 1: "TRUE"}).rename(columns=str.lower),
    "ticks": lambda r: r[LABELS].replace({0: "", 1: "x"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_writing_the_labels_gives_the_same_answers(chest, tmp_path, form):
    rows = chest[1]
    table = rows[["path", "split"]].assign(**FORMS[form](rows))
    wanted = {name: (rows[name][90:].sum(), 30 - rows[name][90:].sum()) for name in LABELS}
    assert counts(evaluation(*variant(chest, tmp_path, table))) == wanted


def test_an_image_may_have_a_row_for_each_of_its_labels(chest, tmp_path):
    table = chest[1][["path", "split"]].assign(label=named(chest[1])).explode("label")
    found = evaluation(*variant(chest, tmp_path, table))
    assert found["samples"] == 30
    assert [yes for yes, _ in counts(found).values()] == chest[1][LABELS][90:].sum().tolist()


def test_uncertain_and_blank_answers_follow_the_policy(chest, tmp_path):
    rows = chest[1].assign(
        Edema=[*chest[1]["Edema"][:90], *np.repeat([1, 0, -1, None], [9, 8, 7, 6])]
    )
    arguments = variant(chest, tmp_path, rows)
    assert counts(evaluation(*arguments))["Edema"] == (9, 8)
    assert counts(evaluation(*arguments, "--uncertain", "yes", "--blank", "no"))["Edema"] == (
        16,
        14,
    )
    rows = rows.assign(Edema=rows["Edema"].astype(object).mask(rows.index == 3, "maybe"))
    assert "Row 5" in refused("evaluate", *variant(chest, tmp_path, rows))


def test_test_rows_have_no_say_in_how_the_others_are_read(chest, tmp_path):
    rows = chest[1].assign(**(2 * chest[1][LABELS] - 1))
    rows.loc[100, "Edema"] = 0
    ok("embed", *variant(chest, tmp_path, rows), "--out", tmp_path / "run")
    assert len(pd.read_csv(tmp_path / "run/samples.csv")) == 90 * len(LABELS)


def test_without_the_flag_the_refusal_names_it(chest):
    assert "--multi-label" in refused("inspect", chest[0] / "model", chest[0] / "data.csv")
    found = inspection(chest[0] / "model", chest[0] / "data.csv", *SEVERAL)
    assert found["model"]["classes"] == LABELS
    assert found["data"]["counts"]["val"]["Edema=yes"] == chest[1]["Edema"][60:90].sum()
    assert found["data"]["duplicates"] == []


def test_outputs_in_another_order_are_noticed(chest, tmp_path):
    arguments = chest[0] / "model", chest[0] / "data.csv", *SEVERAL, "--out", tmp_path
    message = refused("embed", *arguments, "--classes", ",".join(LABELS[::-1]))
    assert f"--classes '{','.join(LABELS)}'" in message


def test_a_run_goes_on_from_an_audit_and_its_export_says_that_it_is_multi_label(chest, tmp_path):
    (home, rows), run = chest, tmp_path / "run"
    arguments = home / "model", home / "data.csv", *SEVERAL, "--group", "site", "--out", run
    audit = json.loads(ok("audit", *arguments, "--json", "--device", "cpu").stdout)
    assert (audit["training_samples"], audit["validation_samples"]) == (60, 30)
    assert len(load_file(run / "embeddings/0.safetensors")["logits"]) == 90
    tried = {each["name"]: each for each in audit["findings"] + audit["cleared"]}
    assert (
        tried["site, for Edema"]["association"]
        > 0.3
        > tried[f"site, for {LABELS[2]}"]["association"]
    )
    ok("prune", run, "--group", "site", *QUICK[:-1])
    after = logits_of(run / "model", home, rows[60:90])
    classes = {each["label"]: each for each in report(run)["classes"]}
    for name, own in zip(LABELS, after.T, strict=True):
        truth = rows[name][60:90].to_numpy(bool)
        assert classes[f"{name}=yes"]["after"] == (own > 0)[truth].mean()
        assert classes[f"{name}=yes"]["auroc"][1] == pytest.approx(roc_auc_score(truth, own))
    assert "AUROC" in (run / "report.html").read_text()
    found = evaluation(run, home / "data.csv", "--baseline", home / "model", "--max-auroc-drop", 1)
    drops = [
        b["auroc"] - a["auroc"]
        for a, b in zip(found["labels"], found["baseline"]["labels"], strict=True)
    ]
    assert found["gates"][0]["value"] == max(drops)
    assert {group["label"] for group in found["estimated_groups"]} == set(classes)


def test_labels_that_the_data_lacks_stay_as_they_were(chest, tmp_path):
    home, rows = chest
    arguments = home / "model", home / "data.csv", *SEVERAL, "--label-column", "Edema"
    said = ok("run", *arguments, "--out", tmp_path, "--method", "dfr", *NO_MASK).stderr
    before, after = (logits_of(each / "model", home, rows[90:]) for each in (home, tmp_path))
    assert np.array_equal(before[:, 1:], after[:, 1:])
    assert not np.allclose(before[:, 0], after[:, 0])
    assert "couldn't be checked" in said
    ok("prune", tmp_path, "--method", "prusc", *QUICK)
    assert "distillation" in pd.read_csv(tmp_path / "candidates/prusc/finetune-losses.csv")


def test_a_checkpoint_that_says_so_needs_no_flag_and_no_validation_split(chest, tmp_path):
    model = shutil.copytree(chest[0] / "model", tmp_path / "model")
    config = json.loads((model / "config.json").read_text()) | {"multi_label": True}
    (model / "config.json").write_text(json.dumps(config))
    data = variant(chest, tmp_path, chest[1].drop(columns="split"))[1:-1]
    ok("run", model, *data, "--out", tmp_path / "run", *QUICK)
    samples = pd.read_csv(tmp_path / "run/samples.csv")
    assert len(samples) == 360
    assert (samples.groupby("path")["split"].nunique() == 1).all()


def points(size, seed):
    """Feature 0 is a loud shortcut to the first label. Features 1 and 2 are quiet, and true."""
    generator = torch.Generator().manual_seed(seed)
    answers = (torch.rand(size, 2, generator=generator) < 0.5).float()
    cue = (answers[:, 0] - 1.0 * (torch.rand(size, generator=generator) < 0.08)).abs()
    noise = 0.1 * torch.randn(size, 3, generator=generator)
    return TensorDataset(torch.column_stack([4 * cue - 2, answers - 0.5]) + noise, answers), cue


def test_from_python_one_label_s_shortcut_goes_and_the_other_label_is_kept(tmp_path):
    (train, seen), (val, checked), (test, cue) = (points(600, seed) for seed in range(3))
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 2)
    )
    optimiser, (inputs, answers) = torch.optim.Adam(model.parameters(), 0.02), train.tensors
    for _ in range(60):
        optimiser.zero_grad()
        nn.BCEWithLogitsLoss()(model(inputs), torch.column_stack([seen, answers[:, 1]])).backward()
        optimiser.step()
    given = {"multi_label": True, "classes": ["a", "b"], "device": "cpu"}
    known = {"attributes": {"cue": torch.cat([seen, checked])}, "group": "cue"}
    repair = debias_cli.repair(model, train, tmp_path, val=val, report=False, **known, **given)
    found = debias_cli.evaluate(repair.model, test, groups={"cue": cue}, baseline=model, **given)
    assert found.baseline.worst_group_accuracy < 0.1
    assert found.worst_group_accuracy > 0.9
    assert found.labels[1].auroc > 0.99


def test_a_label_that_no_list_names_is_scored_and_repaired_as_a_no(chest, tmp_path):
    lists = ["|".join(n for n in each if n != "Edema") or "none" for each in named(chest[1])]
    arguments = variant(chest, tmp_path, chest[1][["path", "split"]].assign(labels=lists))
    assert counts(evaluation(*arguments))["Edema"] == (0, 30)
    ok("run", *arguments, "--out", tmp_path / "run", *QUICK)
