"""Audits and repairs that follow a review, and the command that writes one."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reviews
from PIL import Image
from stickers import BRIEF, FLAGS, READING, detector, has_sticker, saved, sticker_review, stickered
from support import QUICK, debias, ok, refused, report, write_table
from tiny_encoder import make_encoder
from typer.testing import CliRunner

import debias_cli
from debias_cli.cli.app import app


def toml(path):
    return tomllib.loads(Path(path).read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def _audited(tmp_path_factory):
    home = tmp_path_factory.mktemp("stickers")
    data, model = stickered(home, tested=40), saved(detector(200), home / "model.safetensors")
    ok("audit", model, data, "--out", home / "run", *FLAGS)
    return home


@pytest.fixture
def home(_audited, tmp_path, monkeypatch):
    """The working folder, with data.csv, model.safetensors and their audit in run."""
    shutil.copytree(_audited, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def audit(*options, model="model.safetensors"):
    return json.loads(ok("audit", model, "data.csv", *FLAGS, "--json", *options).stdout)


def test_the_draft_has_every_finding_undecided_and_no_test_row(home):
    draft, found = toml("run/review.toml"), json.loads((home / "run/audit.json").read_text())
    assert [each["decision"] for each in draft["shortcut"]] == ["undecided"] * len(
        found["findings"]
    )
    first = draft["shortcut"][0]
    assert (first["name"], first["edit"]) == ("unnamed artefact", "artefact")
    assert all(map(has_sticker, first["examples"]["with the artefact"]))
    assert not any(map(has_sticker, first["examples"]["without the artefact"]))
    assert len({*draft["to_sort"]}) == 48
    assert {*draft["to_sort"]} <= {*draft["digests"]} <= {f"{n}.png" for n in range(240)}
    assert audit("--review", "run/review.toml")["findings"] == found["findings"]


def test_an_accepted_finding_is_repaired_in_another_checkpoint_on_changed_data(home):
    ok("review", "run", "--accept", 1, "--rename", "1=sticker")
    (entry,) = toml("review.toml")["shortcut"]
    gone, changed, moved = entry["examples"]["with the artefact"][:3]
    table = pd.read_csv("data.csv")
    table[table["path"] != gone].replace({moved: "moved.png"}).to_csv("data.csv", index=False)
    Path(moved).rename("moved.png")
    Image.open(changed).rotate(90).save(changed)
    other = saved(detector(400), home / "other.safetensors")
    brief = "--sparsity", 0, "--steps", 1, "--finetune-steps", 60, "--finetune-lr", 0.05
    result = ok(
        "run", other, "data.csv", "--out", "next", *FLAGS, *brief, "--review", "review.toml"
    )
    said = " ".join(result.stderr.split())
    assert f"validation rows: {gone}. These have changed: {changed}." in said
    (check,) = report(home / "next")["edits"]
    assert (check["name"], check["before"]) == ("sticker", 0)
    assert check["after"] > 0.9
    suggested = result.stdout.split("Next: ")[1].split()
    assert suggested[-2:] == ["--max-flip-rate", "0.2"]
    assert debias(*suggested[1:]).exit_code == 4  # its twenty test images of a class are too few


def test_an_ignored_finding_is_never_repaired_and_fails_no_gate(home):
    ok("review", "run", "--reject", 1)
    assert debias("audit", "model.safetensors", "data.csv", *FLAGS, "--max-gap", 0.2).exit_code == 3
    found = debias_cli.audit(
        detector(200), "data.csv", max_gap=0.2, review="review.toml", **READING
    )
    assert found.gates[0].outcome != "failed"
    assert [each.name for each in found.ignored] == ["unnamed artefact"]
    assert not any(each.confirmed for each in found.findings)
    given = detector(200), "data.csv", "other"
    assert (
        "remix"
        not in debias_cli.repair(*given, review="review.toml", **BRIEF, **READING).candidates
    )
    assert debias_cli.repair(*given, **BRIEF, **READING).selected == "remix"


def test_a_finding_that_the_review_leaves_out_is_still_repaired(home):
    table = pd.read_csv("data.csv")
    table.assign(site=np.random.default_rng(0).choice(["x", "y"], 280)).to_csv(
        "data.csv", index=False
    )
    Path("review.toml").write_text('[[shortcut]]\ndecision = "repair"\ncolumn = "site"')
    given = BRIEF | READING | {"review": "review.toml"}
    repair = debias_cli.repair(detector(200), "data.csv", "other", **given)
    assert [each.name for each in repair.by_group] == ["site", "unnamed artefact"]
    assert repair.edits[0].after > 0.9


def test_a_column_in_a_review_is_the_long_form_of_group(bed, tmp_path):
    (tmp_path / "review.toml").write_text('[[shortcut]]\ndecision = "repair"\ncolumn = "place"')
    (tmp_path / "debias.toml").write_text('review = "review.toml"')
    short, long = ("--shortcut", "column:place"), ("--config", tmp_path / "debias.toml")
    for name, options in (("short", short), ("long", long)):
        ok(
            "run",
            bed.model,
            bed.table,
            "--out",
            tmp_path / name,
            "--method",
            "remix",
            *QUICK,
            *options,
        )
    short, long = (tmp_path / name / "candidates/remix/taskset.csv" for name in ("short", "long"))
    assert short.read_bytes() == long.read_bytes()


def test_examples_correct_words(bed, tmp_path):
    """The encoder knows neither word, so the examples alone must find the places."""
    rows = [row for row in bed.rows if row[2] == "train"][:24]
    lines = [f"examples.{p} = {[r[0] for r in rows if r[3] == p]}" for p in ("land", "water")]
    start = '[[shortcut]]\nname = "place"\ndecision = "repair"\nwords = ["land", "water"]\n'
    (file := tmp_path / "review.toml").write_text(start + "\n".join(lines))
    given = {"review": file, "encoder": make_encoder(tmp_path / "encoder")}
    found = debias_cli.evaluate(bed.model, bed.table, **given).estimated_groups
    true = debias_cli.evaluate(bed.model, bed.table, groups="place").groups
    assert [(g.name, g.samples, g.accuracy) for g in found] == [
        (g.name, g.samples, g.accuracy) for g in true
    ]


def test_a_second_audit_keeps_the_answers_and_asks_about_other_examples(home):
    asked = toml("run/review.toml")["to_sort"]
    sides = [[n for n, path in enumerate(asked, 1) if has_sticker(path) == has] for has in (1, 0)]
    examples = [
        f"{v}={','.join(map(str, own))}" for v, own in zip(("on", "off"), sides, strict=True)
    ]
    extra = next(f"{n}.png" for n in range(1, 240, 2) if f"{n}.png" not in asked)
    options = [word for each in (*examples, f"off={extra}") for word in ("--example", each)]
    ok("review", "run", "--sort", "sticker", *options)
    assert {*toml("review.toml")["digests"]} == {*asked, extra}
    found, draft = audit("--out", "run", "--review", "review.toml"), toml("run/review.toml")
    first = found["findings"][0]
    assert (first["name"], first["decision"], first["confirmed"]) == ("sticker", "repair", True)
    assert {(g["label"], g["value"]): g["training_samples"] for g in first["groups"]}[
        "a", "on"
    ] == 60
    assert "unnamed artefact" not in [each["name"] for each in found["findings"]]
    assert draft["shortcut"][0]["examples"] == toml("review.toml")["shortcut"][0]["examples"]
    assert len({*draft["to_sort"]} - {*asked, extra}) == 48


def test_the_users_file_is_changed_only_with_their_say(home):
    Path("review.toml").write_text(
        own := '# Mine.\n[[shortcut]]\ndecision = "ignore"\nproperty = "size"\n'
    )
    assert "--update" in refused("review", "run", "--accept", 1)
    assert Path("review.toml").read_text() == own
    ok("review", "run", "--accept", 1, "--update")
    ok("review", "run", "--reject", 1, "--rename", "1=sticker", "--update")
    assert Path("review.toml").read_text().startswith(own)
    assert [each.get("name") for each in toml("review.toml")["shortcut"]] == [None, "sticker"]
    assert "isn't TOML" in refused("review", "run", "--accept", 1, "--update", "--out", "data.csv")
    draft = Path("run/review.toml")
    draft.write_text(edited := draft.read_text().replace('"undecided"\n', '"ignore"\n', 1))
    assert audit("--out", "run", "--review", draft)["ignored"]
    assert draft.read_text() == edited


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--accept", 99], "no finding 99"),
        (["--accept", "first"], "takes a finding's number"),
        (["--accept", 1, "--reject", 1], "both accepted and rejected"),
        (["--rename", "1=x"], "Nothing was decided"),
        (["--sort", "x"], "together"),
        (["--sort", "x", "--example", "a=1"], '"x" isn\'t defined'),
        (["--sort", "x", "--example", "a=99"], "no example 99"),
        (["--sort", "x", "--example", "a=250.png"], "250.png isn't a training or validation"),
        (["--accept", 1, "--out", "run/run.json"], "belongs to the run folder"),
    ],
)
def test_a_bad_answer_writes_nothing(home, options, named):
    assert named in refused("review", "run", *options)
    assert not (home / "review.toml").exists()


def test_a_terminal_is_asked_and_a_script_gets_a_list(home, monkeypatch):
    assert "1. unnamed artefact (confirmed)" in ok("review", "run").stdout
    assert not (home / "review.toml").exists()
    assert "no audit to review" in refused("review", home)
    monkeypatch.setattr("debias_cli.cli.review.is_interactive", lambda: True)
    skipped = [""] * (len(toml("run/review.toml")["shortcut"]) - 1)
    typed = ["x", "I", "mark", *skipped, "light", "dim, bright", "1", "", "2", "q", ""]
    assert CliRunner().invoke(app, ["review", "run"], input="\n".join(typed)).exit_code == 0
    (mark, light), asked = toml("review.toml")["shortcut"], toml("run/review.toml")["to_sort"]
    assert (mark["name"], mark["decision"], light["decision"]) == ("mark", "ignore", "repair")
    assert light["examples"] == {"dim": asked[:1], "bright": asked[2:3]}


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ('words = ["a", "b"]', '"x" can\'t be read.*needs pictures, and an encoder'),
        ('terms = ["a"]', '"x" can\'t be read.*For images, give words'),
        ('property = "siez"', "no property 'siez'.*Did you mean 'size'"),
        ('column = "site"', "site"),
        ('examples.a = ["0.png"]\nexamples.b = ["241.png"]', "too few examples left.*241.png"),
    ],
)
def test_an_entry_that_the_data_cannot_answer_is_refused(home, more, named):
    Path("review.toml").write_text(f'[[shortcut]]\nname = "x"\ndecision = "repair"\n{more}')
    with pytest.raises(debias_cli.DebiasError, match=named):
        debias_cli.audit(detector(200), "data.csv", review="review.toml", **READING)


def test_a_baseline_shows_which_findings_are_new_and_which_are_gone(home):
    cured = saved(detector(0), home / "cured.safetensors")
    trends = audit("--baseline", cured, "--out", "run")["since_baseline"]
    assert (trends[0]["name"], trends[0]["change"]) == ("unnamed artefact", "new")
    assert (trends[0]["baseline"]["flipped"] or 0, trends[0]["model"]["flipped"]) == (0, 1)
    said = ok("audit", cured, "data.csv", *FLAGS, "--baseline", "model.safetensors").stdout
    assert "Unlike the baseline, the model shows no dependence on " in said
    trends = audit("--baseline", "model.safetensors", "--review", sticker_review(home / "r.toml"))
    assert {each["change"] for each in trends["since_baseline"]} == {"unchanged"}


def two_sources(folder, differs):
    """The class a has a blue frame, and differs in its files' size or folder. b is greener."""
    rng, rows = np.random.default_rng(0), []
    for number in range(280):
        pixels, is_a = rng.integers(110, size=(24, 24, 3)), number % 2 == 0
        pixels[6:18, 6:18, 1] += 0 if is_a else 145
        pixels[..., 2] += 145 * is_a * (np.hypot(*np.ogrid[-11.5:12, -11.5:12]) > 12.5)
        path = Path("clinic" if is_a and differs == "folder" else "archive", f"{number}.png")
        (folder / path).parent.mkdir(exist_ok=True)
        side = 48 if is_a and differs == "size" else 24
        Image.fromarray(pixels.astype(np.uint8)).resize((side, side), 0).save(folder / path)
        rows.append([path.as_posix(), "ab"[number % 2], "train" if number < 200 else "test"])
    return write_table(folder / "data.csv", rows, ["path", "label", "split"])


@pytest.mark.parametrize("differs", ["size", "folder"])
def test_classes_from_two_sources_are_named_first_and_can_be_repaired(tmp_path, differs):
    data, model, out = two_sources(tmp_path, differs), detector(400, 1.3), tmp_path / "run"
    found = debias_cli.audit(model, data, out, **READING)
    assert vars(found.sources[0]) == {"name": differs, "label": "a", "accuracy": 1}
    assert (
        "the classes seem to come from different sources"
        in found.report.read_text().split("</h1>")[0]
    )
    number, finding = next((n, e) for n, e in enumerate(found.findings, 1) if e.name == differs)
    assert finding.edit.flipped - finding.edit.control > 0.8
    ok("review", out, "--accept", number, "--out", review := tmp_path / "review.toml")
    given = {"review": review, **READING}
    repair = debias_cli.repair(model, data, out, **given | BRIEF | {"finetune_steps": 150})
    assert "--max-flip-rate" in repair.verdict
    gate = {"gates": {"max-flip-rate": 0.2}}
    assert debias_cli.evaluate(model, data, **gate, **given).gates[0].outcome == "failed"
    assert debias_cli.evaluate(repair.model, data, **gate, **given).passed


def test_a_review_of_texts_holds_none_of_them_and_gates_their_repair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bed = reviews.make_bed(tmp_path)
    table = pd.read_csv(bed.table)
    signed = (table["label"] == "happy") & (table.index % 2 == 0) | (table.index % 30 == 0)
    table.loc[signed, "text"] += ". Sent by Zelda Quux"
    table.drop(columns="named").to_csv(bed.table, index=False)
    found = debias_cli.audit(bed.model, bed.table, "run", shortcut="text:length")
    numbers = {each.name: number for number, each in enumerate(found.numbered, 1)}
    draft = found.draft.read_text()
    assert not any(text in draft for text in ("Zelda", *table["text"]))
    assert all(name.startswith("digest:") for name in toml(found.draft)["to_sort"])
    examples = "--example", "short=1,2,3", "--example", "long=4,5,6"
    ok("review", "run", "--sort", "style", *examples, "--out", "sorted.toml")
    assert debias_cli.evaluate(bed.model, bed.table, review="sorted.toml").estimated_groups
    ok("review", "run", "--accept", numbers["first names"])
    table.iloc[::-1].drop(columns="named").to_csv(bed.table, index=False)
    assert debias_cli.audit(bed.model, bed.table, review="sorted.toml").numbered
    given = {"finetune_lr": 3e-3, "steps": 1, "sparsity": 0.0, "report": False}
    repair = debias_cli.repair(bed.model, bed.table, "run", review="review.toml", **given)
    gate = {"gates": {"max-flip-rate": 0.1}, "review": "review.toml"}
    assert debias_cli.evaluate(bed.model, bed.table, **gate).gates[0].outcome == "failed"
    result = debias_cli.evaluate(repair.path, bed.table, baseline=bed.model, **gate)
    assert result.passed
    assert result.edits[0].baseline > 0.2
