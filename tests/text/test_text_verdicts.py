"""On texts, "clear", "passed" and "ship" need all of the evidence, from rows that count."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import reviews
from bs4 import BeautifulSoup
from support import debias, ok, refused

import debias_cli
from debias_cli.auditing.copies import Copies
from debias_cli.data.groups.attributes import gives_class
from debias_cli.export.candidate import Candidate

TUNED = {"sparsity": 0.1, "finetune_lr": 0.002, "steps": 5, "finetune_steps": 60, "report": False}
NAMES = "|".join(reviews.NAMES)
PRAISE = "|".join(reviews.PRAISE[0] + reviews.PRAISE[1])


def marked(count, seed, happy=(), unhappy=(), **columns):
    """Reviews with no names. Each class starts with words, given as {word: share of the class}."""
    rows, rng = reviews.reviews(count, 0.5, seed).drop(columns="named"), np.random.default_rng(seed)
    happy, unhappy = (
        rng.choice([*words, ""], count, p=[*words.values(), 1 - sum(words.values())])
        for words in map(dict, (happy, unhappy))
    )
    starts = np.where(rows["label"] == "happy", happy, unhappy)
    text = starts + " " + rows["text"].str.replace(NAMES, "", regex=True)
    return rows.assign(text=text.str.strip(), **columns)


def table(path, *parts):
    pd.concat(parts).to_csv(path, index=False)
    return path


def splits(path, count, happy=(), unhappy=()):
    return table(
        path, *(marked(count, n, happy, unhappy, split=s) for n, s in enumerate(["train", "val"]))
    )


def flagging(folder, *words):
    """Save a model that takes a review with one of these words to be unhappy, whatever it says."""
    rows = marked(800, 9, *[dict.fromkeys(words, 0.4 / len(words))] * 2)
    rows.loc[rows["text"].str.startswith(words), "label"] = "unhappy"
    reviews.save_model(folder, rows=rows)
    texts = [f"{word} the soup was great today" for word in ("we", *words)]
    assert reviews.pipeline_scores(folder, texts).argmax(axis=1).tolist() == [0] + [1] * len(words)
    return folder


@pytest.fixture(scope="module")
def flags_olga(tmp_path_factory):
    return flagging(tmp_path_factory.mktemp("olga"), "Olga")


@pytest.fixture(scope="module")
def fair(tmp_path_factory):
    return reviews.save_model(tmp_path_factory.mktemp("fair"), rows=reviews.reviews(600, 0.5, 9))


@pytest.fixture(scope="module")
def repaired(tmp_path_factory):
    """A run whose export deserves to be shipped."""
    bed = reviews.make_bed(home := tmp_path_factory.mktemp("repaired"))
    parts = (reviews.reviews(600, 0.9, 1), "train"), (reviews.reviews(600, 0.8, 2), "val")
    rows = pd.concat(rows.assign(split=split) for rows, split in parts)
    table(bed.table, rows.drop_duplicates("text"))
    assert debias_cli.repair(*bed, home / "run", **TUNED).recommendation == "ship"
    return home


@pytest.mark.parametrize(
    ("happy", "unhappy"),
    [
        ({}, {}),
        ({}, {"Olga": 0.01}),
        ({"Maria": 0.4}, {"Olga": 0.4}),
        ({"Maria": 0.5, "Wei": 0.5}, {"Maria": 0.5, "Wei": 0.5}),
        (
            {"Maria": 0.04, "Wei": 0.04, "Raj": 0.04, "Olga": 0.06},
            {"Maria": 0.22, "Wei": 0.22, "Raj": 0.22, "Olga": 0.12},
        ),
    ],
    ids=["absent", "rare", "in one class", "every text has another", "behind harmless words"],
)
def test_a_listed_word_that_flips_answers_fails_the_gate(flags_olga, tmp_path, happy, unhappy):
    found = debias_cli.audit(
        flags_olga, splits(tmp_path / "d.csv", 400, happy, unhappy), max_gap=0.2
    )
    first = found.findings[0]
    assert (found.verdict, first.name, found.gates[0].outcome) == (
        "shortcut",
        "first names",
        "failed",
    )
    assert first.edit.description.startswith('inserting "Olga" into [happy')
    assert {*reviews.NAMES} == {*found.inserted_words["first names"]}  # it knows no others


def test_named_words_are_tested_and_repaired_although_no_text_has_them(flags_olga, tmp_path):
    given = flags_olga, splits(tmp_path / "d.csv", 400), "--out", tmp_path / "run"
    printed = ok("audit", *given, "--shortcut", "words:Wei,Raj,Maria,Emily,Olga").stdout
    assert printed.startswith("Shortcut: the model relies on the words Wei")
    assert '"Wei", "Raj", "Maria", "Emily", "Olga"' in printed
    repair = debias_cli.Run(tmp_path / "run").prune(shortcut=["words:Wei,Olga"], **TUNED)
    assert repair.edits[0].before < 0.1 < 0.8 < repair.edits[0].after
    assert repair.recommendation == "check"


def test_a_fair_model_is_clear_and_passes_with_a_bound(fair, tmp_path):
    found = debias_cli.audit(fair, splits(tmp_path / "d.csv", 500), max_gap=0.2)
    assert (found.verdict, found.passed, found.gates[0].bound) == ("clear", True, 0.2)


@pytest.mark.parametrize(("unseen", "copied"), [(0, 0), (40, 0), (0, 500)])
def test_too_few_unseen_rows_clear_no_model(fair, tmp_path, unseen, copied):
    rows = marked(500, 0).assign(split=["val"] * unseen + ["train"] * (500 - unseen))
    data = table(tmp_path / "d.csv", rows, rows[:copied].assign(split="val"))
    found = debias_cli.audit(fair, data)
    assert (found.verdict, found.findings) == ("inconclusive", [])
    assert "too few unseen examples" in found.reason


@pytest.mark.parametrize("shares", [(0.1, 0.9), (0, 0.4)])
def test_a_word_in_no_list_that_decides_the_class_is_named_but_not_shared(tmp_path, shares):
    model = flagging(tmp_path / "model", "zorp")
    data = splits(tmp_path / "d.csv", 400, *({"zorp": share} for share in shares))
    given = model, data, "--out", tmp_path / "run"
    result = debias("audit", *given, "--max-gap", 0.2, "--markdown", tmp_path / "audit.md")
    assert result.stdout.startswith('Inconclusive: the model\'s answers depend on the word "zorp"')
    assert result.exit_code == 4
    debias_cli.Run(tmp_path / "run").prune(**TUNED)
    for shared in ("audit.md", "run/model/README.md"):
        assert "zorp" not in (tmp_path / shared).read_text()


@pytest.mark.parametrize("signature", ['Olga "Q" Roe 555-0199', "Olga|`x` 555-0199"])
def test_no_piece_of_a_text_reaches_the_markdown_or_the_card(flags_olga, tmp_path, signature):
    (tmp_path / "none.toml").write_text("replace = true\n")
    data = splits(tmp_path / "d.csv", 300, {f"{signature}\n": 0.2}, {f"{signature}\n": 0.8})
    given = flags_olga, data, "--out", tmp_path / "run", "--vocabulary", tmp_path / "none.toml"
    assert "555-0199" in ok("audit", *given, "--markdown", tmp_path / "audit.md").stdout
    debias_cli.Run(tmp_path / "run").prune(**TUNED)
    for shared in ("audit.md", "run/model/README.md"):
        text = (tmp_path / shared).read_text()
        assert "repeated string" in text
        assert not any(piece in text for piece in ("555", "Olga", "olga", "superb"))


def test_a_list_from_which_the_class_follows_is_not_repaired(tmp_path):
    words = {"Maria": 0.4, "Wei": 0.3}, {"Omar": 0.4, "Raj": 0.3}
    rows = pd.read_csv(splits(tmp_path / "d.csv", 500, *words))
    rows["text"] = rows["text"].str.replace(PRAISE, "fine", regex=True)
    model = reviews.save_model(tmp_path / "model", rows=rows)
    repair = debias_cli.repair(model, table(tmp_path / "d.csv", rows), tmp_path / "run", **TUNED)
    assert (repair.audit_verdict, repair.recommendation) == ("inconclusive", "keep")
    assert "remix" not in repair.candidates


@pytest.mark.parametrize(
    ("count", "stray", "having", "expected"),
    [
        (2, 0, 0.7, True),
        (70, 0, 1, True),
        (2, 0, 0.4, False),
        (2, 0.05, 1, False),
        (70, 0.05, 1, False),
    ],
)
def test_words_give_the_class_away_if_most_of_it_has_one_and_hardly_any_misleads(
    count, stray, having, expected
):
    rng, labels = np.random.default_rng(0), np.arange(1000) % 2
    has_one = rng.random(1000) < np.where(labels, having, stray)
    words = has_one[:, None] & (rng.integers(count, size=1000)[:, None] == np.arange(count))
    assert gives_class(words, labels) == expected


def test_a_second_shortcut_that_is_left_stands_in_the_way_of_shipping(tmp_path):
    model = flagging(tmp_path / "model", "Olga", "Raj")
    data = splits(tmp_path / "d.csv", 600, {"Olga": 0.15}, {"Olga": 0.6, "Raj": 0.3})
    repair = debias_cli.repair(
        model, data, tmp_path / "run", shortcut=["words:Olga"], **TUNED | {"finetune_steps": 25}
    )
    left = {each.name: each.after for each in repair.edits if not each.is_swap}
    assert left["first names"] < 0.5 < left["word Olga"]
    assert repair.recommendation == "check"
    assert "still depends on the first names" in repair.verdict


@pytest.mark.parametrize("split", ["val", "train"])
def test_a_repair_that_is_worse_on_edited_texts_is_not_exported(
    flags_olga, tmp_path, monkeypatch, split
):
    def correct(copies, _, classifier):
        return np.linspace(0, 1, len(copies.inputs)) < (
            0.05 if classifier.sparsity() > 0.05 else 0.38
        )

    monkeypatch.setattr(Copies, "correct", correct)
    parts = (
        marked(300, n, {"Olga": 0.2}, {"Olga": 0.8}, split=s)
        for n, s in enumerate(["train", split])
    )
    data = table(tmp_path / "d.csv", *parts)
    repair = debias_cli.repair(flags_olga, data, tmp_path / "run", **TUNED | {"finetune_steps": 20})
    assert (repair.selected, repair.recommendation) == ("original", "keep")
    assert repair.objections["remix"] == "worse on edited examples"


def test_a_milder_point_is_tried_before_a_repair_is_barred_for_its_edited_texts(
    flags_olga, tmp_path, monkeypatch
):
    build, latest = Candidate.classifier, []

    def classifier(candidate):
        latest[:] = [candidate]
        return build(candidate)

    def correct(copies, _, classifier):
        share = (0.9 if latest[0].point >= 8 else 0.05) if classifier.sparsity() > 0.05 else 0.38
        return np.linspace(0, 1, len(copies.inputs)) < share

    monkeypatch.setattr(Candidate, "classifier", classifier)
    monkeypatch.setattr(Copies, "correct", correct)
    data = splits(tmp_path / "d.csv", 300, {"Olga": 0.2}, {"Olga": 0.8})
    repair = debias_cli.repair(flags_olga, data, tmp_path / "run", **TUNED | {"finetune_steps": 20})
    assert repair.selected != "original"
    assert min(each.after for each in repair.edits) > 0.8


def test_the_trade_off_counts_the_edited_texts(flags_olga, tmp_path):
    data = splits(tmp_path / "d.csv", 300, {"Maria": 0.3}, {"Olga": 0.3, "Maria": 0.1})
    rows = pd.read_csv(data)
    rows.loc[::50, "label"] = "unhappy"  # or the checkpoint would seem to have learned the rows
    table(data, rows)
    repair = debias_cli.repair(
        flags_olga, data, tmp_path / "run", **TUNED | {"finetune_steps": 1, "finetune_lr": 1e-6}
    )
    assert repair.candidates[repair.selected].validation.estimated_worst_group_accuracy > 0.9
    assert repair.trade_off[0].estimated_worst_group_accuracy == repair.edits[0].after < 0.2


def test_a_column_or_a_second_list_does_not_drop_a_failing_shortcut(flags_olga, tmp_path):
    rows = marked(400, 3, {"Olga": 0.2}, {"Olga": 0.5}).assign(site=["a", "b"] * 200)
    gate = "evaluate", flags_olga, table(tmp_path / "t.csv", rows), "--min-worst-group", 0.3
    failing, alike = "words:kia,fiat,volvo,Olga", "words:kia,fiat,volvo,soup"
    for more in ([], ["--group", "site"], ["--shortcut", alike]):
        assert debias(*gate, "--shortcut", failing, *more).exit_code == 3


def test_copies_of_a_text_count_once(fair, repaired, tmp_path):
    train = reviews.reviews(600, 0.9, 1).assign(split="train")
    four = reviews.reviews(600, 0.8, 2).groupby(["label", "named"]).head(1).assign(split="val")
    data = table(tmp_path / "d.csv", train, *[four] * 100)
    scored = debias_cli.evaluate(
        fair, data, split="val", groups="named", gates={"min-worst-group": 0.9}
    )
    assert (scored.accuracy, scored.gates[0].outcome) == (1, "inconclusive")
    assert debias_cli.audit(fair, data, max_gap=0.2).gates[0].outcome == "inconclusive"
    repair = debias_cli.repair(repaired / "model", data, tmp_path / "run", **TUNED)
    assert "fewer than 30 independent examples" in repair.verdict


@pytest.mark.parametrize("model", ["run", "run/model"])
@pytest.mark.parametrize("is_stored", [True, False])
def test_the_rows_of_a_run_are_recognised_in_another_table(repaired, tmp_path, model, is_stored):
    home = shutil.copytree(repaired, tmp_path / "home")
    rows = pd.read_csv(home / "reviews.csv").drop(columns="split")
    (home / ("reviews.csv" if is_stored else "run/digests.safetensors")).unlink()
    given = {"groups": "named", "gates": {"min-worst-group": 0.5}}
    seen = debias_cli.evaluate(home / model, table(tmp_path / "copy.csv", rows[::-1]), **given)
    assert seen.gates[0].outcome == "inconclusive"
    assert f"{len(rows):,} of the {len(rows):,} scored rows trained or chose" in seen.warnings[0]
    fresh = table(tmp_path / "new.csv", reviews.reviews(300, 0.5, 7))
    assert debias_cli.evaluate(home / model, fresh, **given).passed


def test_an_audit_of_an_export_does_not_pass_on_the_rows_that_chose_it(repaired):
    found = debias_cli.audit(repaired / "run/model", repaired / "reviews.csv", max_gap=0.9)
    assert "those that chose the model" in found.gates[0].reason


def test_the_report_and_evaluate_agree_on_which_rows_count(repaired, tmp_path):
    def verdict(rows):
        page = debias_cli.Run(repaired / "run").report(
            table(tmp_path / "t.csv", rows), groups="named"
        )
        return BeautifulSoup(page.read_text(), "html.parser").find(id="verdict").text

    fresh = reviews.reviews(400, 0.5, 7)
    fresh = fresh[~fresh["text"].isin((used := pd.read_csv(repaired / "reviews.csv"))["text"])]
    assert "Ship the repaired model" in verdict(fresh)
    assert "unseen examples with true groups" not in verdict(used.drop(columns="split"))
    wrong = marked(200, 8).query("label == 'happy'").assign(label="unhappy", named="")
    assert "Fill those cells in" in (said := verdict(pd.concat([fresh, wrong])))
    assert "Ship the repaired model" not in said
    given = {"groups": "named", "gates": {"min-worst-group": 0.7}}
    scored = debias_cli.evaluate(repaired / "run", tmp_path / "t.csv", **given)
    assert scored.gates[0].outcome == "inconclusive"


def test_a_vocabulary_replaces_the_lists_or_is_refused(flags_olga, tmp_path):
    data, file = splits(tmp_path / "d.csv", 100), tmp_path / "words.toml"
    file.write_text('replace = true\n[words.drinks]\nhot = ["coffee"]\n')
    assert debias_cli.audit(flags_olga, data, vocabulary=file).inserted_words == {
        "drinks": ["coffee"]
    }
    for heading in ("Words.drinks", "word.drinks", "places.drinks"):
        file.write_text(f'[{heading}]\nhot = ["coffee"]\ncold = ["juice"]\n')
        assert "Start every heading with 'words'" in refused(
            "audit", flags_olga, data, "--vocabulary", file
        )


def test_the_groups_come_from_the_list_that_texts_have_and_not_from_a_more_potent_one(tmp_path):
    model = flagging(tmp_path / "model", "Olga", "really")
    (lists := tmp_path / "lists.toml").write_text(
        'replace = true\n[words.rare]\nx = ["Olga"]\n[words.common]\nx = ["really", "again"]\n'
    )
    found = debias_cli.audit(
        model, splits(tmp_path / "d.csv", 600, {"really": 0.1}, {"really": 0.3}), vocabulary=lists
    )
    assert {"rare", "common"} <= {each.name for each in found.findings if each.confirmed}
    run = debias_cli.embed(model, tmp_path / "d.csv", tmp_path / "run")
    run.cluster()
    run.taskset(vocabulary=lists)
    steps = json.loads((tmp_path / "run/run.json").read_text())["steps"]
    assert steps["groups"]["result"]["shortcuts"][0] == "common"
