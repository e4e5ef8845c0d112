"""`debias audit`, and shortcuts that are named, through the command line."""

import json
import shlex
import shutil
from pathlib import Path

import huggingface_hub
import jsonschema
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from support import (
    COLUMNS,
    QUICK,
    answering,
    contents,
    debias,
    edit_weights,
    embedded,
    evaluation,
    make_bed,
    mlp,
    ok,
    plain_timm,
    points,
    refused,
    report,
    write_table,
)
from tiny_encoder import make_encoder

import debias_cli
from debias_cli.data import sample
from debias_cli.data.vision.encoder import Encoder
from debias_cli.models.outputs import Outputs

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/audit.schema.json").read_text())
WORDS = ("--shortcut", "on land,on water")
SHORT = (*QUICK, "--batch-size", 8)


def fit(network, inputs, labels):
    optimiser = torch.optim.Adam(network.parameters(), 0.002)
    for _ in range(20):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(inputs), labels).backward()
        optimiser.step()


@pytest.fixture(scope="module", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("assets"))
        )
        yield


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def biased(tmp_path_factory):
    """The checkpoint has learned the colour, which misleads in one row of four."""
    bed = make_bed(tmp_path_factory.mktemp("biased"), sizes=(40, 32, 8))
    network, rows = plain_timm(bed.model), [row for row in bed.rows if row[2] == "train"]
    images = np.array([Image.open(bed.table.parent / row[0]) for row in rows])
    inputs = torch.from_numpy(images).permute(0, 3, 1, 2) / 127.5 - 1
    fit(network, inputs, torch.tensor([int(row[3] == "water") for row in rows]))
    save_file(network.state_dict(), bed.model / "model.safetensors")
    return bed


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    path = tmp_path_factory.mktemp("words") / "words.toml"
    path.write_text(
        'replace = true\n[scene.setting]\n"on land" = ["a forest"]\n"on water" = ["the sea"]'
    )
    return path


@pytest.fixture(scope="module")
def blind(biased):
    rows = [row[:3] for row in biased.rows]
    return biased.model, *biased.variant(biased.table.with_name("blind.csv"), rows, COLUMNS[:3])


@pytest.fixture(scope="module")
def first_audit(blind, encoder, words, tmp_path_factory):
    out = tmp_path_factory.mktemp("audited") / "run"
    return out, ok(
        "audit", *blind, "--out", out, "--encoder", encoder, "--vocabulary", words
    ).stdout


@pytest.fixture
def audited(first_audit, tmp_path):
    return shutil.copytree(first_audit[0], tmp_path / "audited")


def audit(*arguments):
    found = json.loads(ok("audit", *arguments, "--json").stdout)
    jsonschema.validate(found, SCHEMA)
    return found


def cells(finding):
    keys = ("label", "value", "training_samples", "samples", "accuracy")
    return [tuple(cell[key] for key in keys) for cell in finding["groups"]]


def test_the_shortcut_is_named_in_words_and_its_echoes_are_merged(first_audit, encoder):
    run, printed = first_audit
    found = json.loads((run / "audit.json").read_text())
    jsonschema.validate(found, SCHEMA)
    (finding,) = found["findings"]
    assert (finding["name"], finding["source"], finding["gap"]) == ("setting", "words", 1)
    assert finding["confirmed"]
    assert finding["estimated"]
    assert "hue" in finding["similar"]
    assert (found["verdict"], finding["evidence"]) == ("shortcut", ["errors", "margin", "edit"])
    assert (finding["edit"]["flipped"], finding["edit"]["control"]) == (1, 0)
    assert "the colour of" in finding["edit"]["description"]
    assert finding["collect"][0] == {"label": "coat", "value": "on water", "have": 8, "need": 50}
    assert cells(finding) == [
        ("coat", "on land", 30, 24, 1),
        ("coat", "on water", 10, 8, 0),
        ("shirt", "on land", 10, 8, 0),
        ("shirt", "on water", 30, 24, 1),
    ]
    assert found["encoder"]["name"] == encoder.name
    said = " ".join(printed.split())
    assert '0% of "coat on water" right, against 100% of "coat on land"' in said
    assert '75% of the "coat" examples are "on land", against 25%' in said
    groups, flips, to_sort = 4 * 8, 2 * 6, 48
    assert (run / "audit.html").read_text().count("data:image/jpeg") == groups + flips + to_sort


def test_the_default_learns_and_selects_on_what_the_audit_found(audited, biased):
    printed = ok("prune", audited, *SHORT).stdout
    command = shlex.split(printed.partition("Next: debias")[2])
    assert '"coat, setting=on water"' in ok(*command).stdout
    found = report(audited)
    assert "(setting)" in found["validation"]["description"]
    assert found["candidates"]["original"]["validation"]["estimated_worst_group_accuracy"] == 0
    assert found["candidates"]["remix"]["settings"]["mix"] == ["colour", "style"]
    broken = {row[0]: (row[1] == "coat") == (row[3] == "water") for row in biased.rows}
    rows, paths = (
        pd.read_csv(audited / f) for f in ("candidates/remix/taskset.csv", "samples.csv")
    )
    assert rows["hard"].tolist() == paths["path"][rows["row"]].map(broken).tolist()


def test_a_shortcut_that_a_lopsided_head_hides_shows_in_the_margin(blind, tmp_path):
    model = shutil.copytree(blind[0], tmp_path / "model")
    _, logits = embedded(tmp_path / "first", *blind)
    lead = torch.tensor([float(logits.diff().max()) + 0.01, 0])
    edit_weights(model, lambda name, tensor: tensor + lead if name == "fc.bias" else tensor)
    (finding,) = audit(model, *blind[1:], "--keep-class-order")["findings"]
    assert (finding["confirmed"], finding["evidence"], finding["gap"]) == (True, ["margin"], 0)


def test_a_shortcut_that_only_the_export_leans_on_is_named(tmp_path, monkeypatch):
    large = make_bed(tmp_path / "bed", sizes=(40, 32, 0))
    follows = np.array([(r[1] == "coat") == (r[3] == "land") for r in large.rows if r[2] == "val"])
    monkeypatch.setattr(Outputs, "correct", np.ones(144, bool))
    monkeypatch.setattr(Outputs, "margins", np.ones(144))
    answering(monkeypatch, lambda name: follows | (name == "original"))
    given = ("--out", tmp_path / "run", "--method", "probe", "--allow-class-loss", *SHORT)
    said = ok("run", large.model, large.table, *given).stderr
    (change,) = report(tmp_path / "run")["grown"]
    assert (change["before"], change["after"]) == ([1, 1], [0, 1])
    for text in (said, (tmp_path / "run/model/README.md").read_text().replace("`", "")):
        assert f"The repair has made the model rely on the {change['name']}." in text


def test_a_repair_by_name_after_an_audit_computes_nothing_twice(first_audit, audited, monkeypatch):
    assert shlex.split(first_audit[1].rpartition("Next: ")[2])[1:] == ["prune", str(first_audit[0])]
    monkeypatch.setattr(Encoder, "open", None)
    printed = ok("prune", audited, *WORDS, *SHORT).stdout
    found = report(audited)
    assert found["candidates"]["remix"]["settings"]["shortcut"] == [WORDS[1]]
    assert "shortcut that was named" in found["validation"]["description"]
    assert (found["shortcuts"][0]["name"], found["shortcuts"][0]["before"]) == ("setting", [0, 1])
    for text in (printed, (audited / "model/README.md").read_text()):
        assert "setting" in text
        assert "coat on water" in text
    ok("report", audited)
    assert "coat on water" in (audited / "report.html").read_text()


@pytest.mark.usefixtures("_one_onnx_registry")
def test_run_repeats_no_work_of_an_audit_and_a_finished_folder_needs_no_audit(
    blind, encoder, words, tmp_path, monkeypatch
):
    given = (*blind, "--out", tmp_path, "--encoder", encoder, "--vocabulary", words)
    given += ("--batch-size", 16)
    assert "Editing examples" in ok("audit", *given).stderr
    monkeypatch.setattr(Encoder, "open", None)
    monkeypatch.setattr("debias_cli.recipe.audit.search", None)
    given += ("--steps", 2, "--finetune-steps", 2)
    first = ok("run", *given)
    assert "Editing examples" not in first.stderr
    assert report(tmp_path)["edits"]
    monkeypatch.setattr("debias_cli.recipe.audit.Editing", None)
    assert ok("run", *given).stdout == first.stdout
    assert "export is up to date" in ok("export", tmp_path, "--onnx").stderr
    assert (tmp_path / "deploy/model.onnx").exists()


def test_words_are_spread_from_a_sample_to_every_row(
    biased, blind, encoder, words, tmp_path, monkeypatch
):
    monkeypatch.setattr(sample, "ON_A_CPU", 48)
    found = audit(*blind, "--out", tmp_path, "--encoder", encoder, "--vocabulary", words)
    assert len(pd.read_csv(tmp_path / "audit/sample.csv")) == 48
    assert [cell[2] for cell in cells(found["findings"][0])] == [30, 10, 10, 30]
    ok("taskset", tmp_path, "--method", "remix", *WORDS)
    task = pd.read_csv(tmp_path / "candidates/remix/taskset.csv")
    truth = {row[0]: (row[1] == "coat") == (row[3] == "water") for row in biased.rows}
    paths = pd.read_csv(tmp_path / "samples.csv")["path"][task["row"]]
    assert task["hard"].tolist() == [truth[path] for path in paths]


def test_other_columns_are_read_by_audit_and_not_by_prune(biased, tmp_path):
    rows = [[*row, row[1].upper(), f"id{n}", n % 50, ""] for n, row in enumerate(biased.rows)]
    table = biased.variant(tmp_path / "more.csv", rows, [*COLUMNS, "kind", "uid", "age", "empty"])
    found = audit(biased.model, *table, "--out", tmp_path / "run")
    first = found["findings"][0]
    assert (first["name"], first["source"], first["estimated"]) == ("place", "column", False)
    assert (found["restating"], found["checked"]["column"]) == (["kind"], 3)
    ok("prune", tmp_path / "run", "--method", "afr", "--finetune-steps", 2, "--no-report")
    assert [each["source"] for each in report(tmp_path / "run")["shortcuts"]] == ["file"]


def test_under_auto_a_column_steers_training_and_selection(biased, tmp_path):
    ok("run", biased.model, biased.table, "--out", tmp_path, "--group", "place", *SHORT)
    found = report(tmp_path)
    assert found["validation"]["columns"] == ["place"]
    for name in ("refit", "remix"):
        assert (
            found["candidates"][name]["groups"]
            == found["candidates"][name]["steered_by"]
            == ["place"]
        )
    assert "no effect on remix" in refused(
        "prune", tmp_path, "--method", "remix", "--group", "place"
    )


def test_a_column_that_validation_lacks_still_steers_training(biased, tmp_path):
    rows = [[*row[:3], row[3] * (row[2] == "train")] for row in biased.rows]
    table = biased.variant(tmp_path / "part.csv", rows)
    said = ok("run", biased.model, *table, "--out", tmp_path / "run", "--group", "place", *SHORT)
    assert "inferred groups select" in said.stderr
    assert report(tmp_path / "run")["validation"]["groups"] == "inferred"


def test_a_suspicion_that_does_not_hold_is_cleared(biased, tmp_path):
    rows = [[*row[:3], "ab"[int(Path(row[0]).stem) // 4 % 2]] for row in biased.rows]
    found = audit(biased.model, *biased.variant(tmp_path / "half.csv", rows), "--group", "place")
    assert [(each["name"], each["gap"]) for each in found["cleared"]] == [("place", 0)]


def test_max_gap_exits_3_and_markdown_keeps_names_as_text(biased, tmp_path):
    rows = [[*row[:3], f"<b>@{row[3]}|"] for row in biased.rows]
    given = biased.model, *biased.variant(tmp_path / "odd.csv", rows), "--out", tmp_path / "run"
    failed = debias("audit", *given, "--max-gap", 0.5, "--markdown", tmp_path / "audit.md")
    assert (failed.exit_code, "FAILED" in failed.stdout) == (3, True)
    assert '0% of `"coat where place is <b>@water|"` right' in (tmp_path / "audit.md").read_text()
    assert "<b>@" not in (tmp_path / "run/audit.html").read_text()
    assert audit(*given, "--max-gap", 1)["passed"]


def test_no_test_row_is_read(biased, blind, tmp_path):
    rows = [
        row[:3] if row[2] != "test" else ["gone.png", "nonsense", "test"] for row in biased.rows
    ]
    assert audit(biased.model, *biased.variant(tmp_path / "t.csv", rows, COLUMNS[:3])) == audit(
        *blind
    )


def test_without_validation_rows_the_margin_and_an_edit_confirm_a_shortcut(biased, tmp_path):
    for path, label, _, _ in biased.rows:
        (folder := tmp_path / "classes" / label).mkdir(parents=True, exist_ok=True)
        side = 64 if label == "coat" else 32 + int(Path(path).stem) % 20
        image = Image.open(biased.table.parent / path).resize(
            (side, side), Image.Resampling.NEAREST
        )
        image.save(folder / Path(path).name)
    found = audit(biased.model, folder.parent)
    first, *others = found["findings"]
    assert (first["confirmed"], first["evidence"], first["gap"]) == (True, ["margin", "edit"], None)
    assert "hue" in (first["name"], *first["similar"])
    (size,) = (each for each in others if "size" in (each["name"], *each["similar"]))
    assert (size["confirmed"], size["collect"][0]["have"]) == (False, 0)
    assert (found["validation_samples"], found["smallest_gap"]) == (0, None)
    gated = debias("audit", biased.model, folder.parent, "--max-gap", 0.1, "--json")
    assert gated.exit_code == 3  # the edit alone shows the gap
    gated = debias("audit", biased.model, folder.parent, "--max-gap", 1, "--json")
    assert (gated.exit_code, "with --val" in gated.stderr) == (4, True)
    jsonschema.validate(json.loads(gated.stdout), SCHEMA)


def test_a_model_that_only_guesses_is_not_cleared(biased, tmp_path):
    rows = [
        [path, ("coat", "shirt")[int(Path(path).stem) // 4 % 2], *rest]
        for path, _, *rest in biased.rows
    ]
    printed = ok("audit", biased.model, *biased.variant(tmp_path / "even.csv", rows)).stdout
    assert printed.startswith("Inconclusive: no shortcut was found")
    assert "near chance" in printed
    assert "16 file properties" in printed
    assert "skipped the attributes in words" in printed


def test_tensors_are_audited_by_what_they_can_serve(tmp_path):
    network, (data, cue) = mlp(), points(400, 0)
    val, val_cue = points(400, 1)
    fit(network, data.tensors[0], cue)
    network[0].weight.data[:, 1] = 0  # it sees the cue alone
    found = debias_cli.audit(network, data, val=val)
    assert (set(found.skipped), found.report) == ({"words", "file"}, None)
    assert [each.source for each in found.findings] == ["clusters"]
    told = debias_cli.audit(
        network, data, tmp_path, val=val, attributes={"cue": torch.cat([cue, val_cue])}
    )
    assert (told.findings[0].name, told.report) == ("cue", tmp_path / "audit.html")


def test_evaluate_estimates_groups_from_words_and_gates_on_them(biased, blind, encoder, tmp_path):
    given = *blind, *WORDS, "--encoder", encoder
    found = evaluation(*given, "--predictions", tmp_path / "rows.csv", "--min-worst-group", 0)
    true = evaluation(biased.model, biased.table, "--group", "place")
    figures = [
        [(g["samples"], g["accuracy"]) for g in each]
        for each in (found["estimated_groups"], true["groups"])
    ]
    assert figures[0] == figures[1]
    assert (found["worst_group_accuracy"], found["gates"][0]["estimated"]) == (None, True)
    assert "on water" not in (tmp_path / "rows.csv").read_text()
    failed = debias("evaluate", *given, "--min-worst-group", 0.5)
    assert (failed.exit_code, "min-worst-group (estimate)" in failed.stdout) == (3, True)


def test_a_vocabulary_extends_ours_and_guesses_about_people_say_so(blind, encoder, tmp_path):
    (tmp_path / "more.toml").write_text(
        '[people.tan]\nwarm = ["red"]\ncool = ["blue"]\n[scene.wear]\na = ["a coat"]\nb = ["a hat"]'
    )
    given = (
        *blind,
        "--out",
        tmp_path / "run",
        "--encoder",
        encoder,
        "--vocabulary",
        tmp_path / "more.toml",
    )
    printed = ok("audit", *given, "--shortcut", "Cool, warm").stdout
    found = json.loads((tmp_path / "run/audit.json").read_text())
    assert (found["findings"][0]["name"], found["findings"][0]["personal"]) == ("tan", True)
    assert "setting" in found["findings"][0]["similar"]
    assert found["restating"] == ["wear"]
    assert "model-labelled" in printed
    assert shlex.split(printed.rpartition("Next: ")[2])[3:] == ["--shortcut", "warm,cool"]


@pytest.fixture
def encoded(monkeypatch):
    """The number of pictures in each batch that the encoder is run on."""
    sizes, images = [], Encoder.images
    monkeypatch.setattr(Encoder, "images", lambda e, p: sizes.append(len(p)) or images(e, p))
    return sizes


def test_a_stopped_audit_goes_on(blind, encoder, words, first_audit, tmp_path, encoded):
    given = {"images": blind[3], "encoder": encoder, "vocabulary": words}

    def progress(task, done, total):
        if task == "Encoding the images" and done == 64:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        debias_cli.audit(*blind[:2], tmp_path, progress=progress, **given)
    next(tmp_path.glob("audit/cache/*/*")).write_bytes(bytes(64))
    debias_cli.audit(*blind[:2], tmp_path, **given)
    assert sum(encoded) == 144 + 1
    assert contents(tmp_path / "audit").keys() == contents(first_audit[0] / "audit").keys()


def test_more_images_are_encoded_only_if_the_first_settle_nothing(
    blind, encoder, words, tmp_path, monkeypatch, encoded
):
    monkeypatch.setattr(sample, "AT_FIRST", 64)
    monkeypatch.setenv("DEBIAS_CACHE", str(tmp_path / "cache"))
    given = *blind, "--encoder", encoder, "--vocabulary", words
    assert (audit(*given)["verdict"], sum(encoded)) == ("shortcut", 64)
    gated = debias("audit", *given, "--out", tmp_path / "run", "--max-gap", 1)
    assert (gated.exit_code, sum(encoded)) == (0, 64)
    rows = pd.read_csv(blind[1]).query("split == 'train'").to_numpy().tolist()
    seen = write_table(tmp_path / "seen.csv", rows, COLUMNS[:3])
    monkeypatch.setattr(sample, "AT_FIRST", 32)
    gated = debias("audit", blind[0], seen, *given[2:], "--out", tmp_path / "run", "--max-gap", 1)
    assert (gated.exit_code, sum(encoded)) == (4, 80 + 32)
    assert len(pd.read_csv(tmp_path / "run/audit/sample.csv")) == 80


def test_a_shortcut_that_is_defined_by_examples_is_learned_on_the_full_sample(
    blind, encoder, words, tmp_path, monkeypatch, encoded
):
    monkeypatch.setattr(sample, "AT_FIRST", 64)
    given = *blind, "--encoder", encoder, "--vocabulary", words, "--out", tmp_path / "run"
    assert (audit(*given)["verdict"], sum(encoded)) == ("shortcut", 64)
    paths = pd.read_csv(blind[1])["path"]
    examples = "--example", f"one={paths[0]}", "--example", f"other={paths[1]}"
    ok("review", tmp_path / "run", "--sort", "cue", *examples, "--out", tmp_path / "own.toml")
    audit(*given, "--review", tmp_path / "own.toml")
    assert len(pd.read_csv(tmp_path / "run/audit/sample.csv")) == sum(encoded) == 144
    audit(*given[:-1], tmp_path / "fresh", "--review", tmp_path / "own.toml")
    enlarged, fresh = (tmp_path / name / "audit/sample.csv" for name in ("run", "fresh"))
    assert fresh.read_text() == enlarged.read_text()


def test_only_the_default_encoder_may_be_missing(blind, encoder, tmp_path, monkeypatch):
    monkeypatch.delenv("DEBIAS_ENCODER")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    given = "audit", *blind, "--out", tmp_path / "run"
    said = ok(*given)
    assert "The audit goes on without" in said.stderr
    assert "1. hue" in said.stdout or "1. colour cast" in said.stdout
    assert "Can't find the encoder nobody/nothing" in refused(*given, "--encoder", "nobody/nothing")
    assert "Can't open the encoder" in refused(*given, "--encoder", blind[0])
    assert "needs pictures, and an encoder" in refused(*given, *WORDS, "--encoder", "None")


def test_an_encoder_whose_weights_have_changed_is_run_again(blind, encoder, words, tmp_path):
    own = shutil.copytree(encoder, tmp_path / "encoder")
    ok("audit", *blind, "--out", tmp_path / "run", "--encoder", own, "--vocabulary", words)
    make_encoder(own, seed=1)
    said = ok("taskset", tmp_path / "run", "--shortcut", "red,blue").stderr
    assert "Encoding the images" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--shortcut", "on land"), "two or more different values"),
        (("--shortcut", "a,A"), "two or more different values"),
        (("--group", "plaice"), "No column 'plaice'"),
        (("--max-gap", 20), "must be a fraction"),
        (("--vocabulary", "absent.toml"), "Can't read absent.toml"),
    ],
)
def test_bad_options_are_refused_before_any_work(blind, options, message, tmp_path):
    assert message in refused("audit", *blind, "--out", tmp_path / "run", *options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("text", ["[a.b]\nc = ['d']", "[a.b]\nc = []\nd = []", "= =", "a = 1"])
def test_a_bad_vocabulary_is_refused(blind, text, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    assert "isn't a vocabulary" in refused("audit", *blind, "--vocabulary", tmp_path / "bad.toml")
