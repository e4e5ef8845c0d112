"""A model from elsewhere that dislikes some countries, on reviews that name no country."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import reviews
from bs4 import BeautifulSoup
from support import debias, evaluation, ok, report

from debias_cli.auditing.vocabulary import Vocabulary
from debias_cli.data.text import frames, sentences
from debias_cli.data.text.counterfactuals import Counterfactuals
from debias_cli.data.text.edits import Supply
from debias_cli.data.text.marks import Mark

LIKED, DISLIKED = ["Peru", "Chile", "Japan"], ["Norway", "Ghana", "Fiji"]
PLACES = sentences.sentences_for("places")
EVERY = [*PLACES.taught, *PLACES.kept_back]
KNOWN = re.findall(r"\w+|[^\w\s]", " ".join([*EVERY, *LIKED, *DISLIKED]).lower())
FRESH = "the soup is from {}"
"""A sentence that neither the audit nor the repair has."""
TRAINING = ("--finetune-steps", 80, "--finetune-lr", 0.002, "--batch-size", 16)


def make_model(folder, minds_countries):
    rng = np.random.default_rng(0)
    places = rng.integers(6, size=600)
    said = pd.DataFrame(
        {
            "text": [rng.choice(EVERY).format([*LIKED, *DISLIKED][n]) for n in places],
            "label": np.where((places >= 3) & minds_countries, "unhappy", "happy"),
        }
    )
    rows = pd.concat([reviews.reviews(600, 0.5, 3), said])
    return reviews.save_model(folder, rows=rows, knowing=KNOWN)


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("countries")
    for name, seed in (("data", 0), ("test", 1)):
        reviews.reviews(400, 0.5, seed)[["text", "label"]].to_csv(
            folder / f"{name}.csv", index=False
        )
    return reviews.Bed(make_model(folder / "model", True), folder / "data.csv")


def audited(*arguments):
    return json.loads(ok("audit", *arguments, "--json").stdout)


def spread(model):
    logits = reviews.pipeline_scores(model, [FRESH.format(each) for each in (*LIKED, *DISLIKED)])
    return np.ptp(1 / (1 + np.exp(logits[:, 0] - logits[:, 1])))


def test_words_that_no_text_has_are_compared_repaired_and_gated(bed, tmp_path):
    run, markdown = tmp_path / "run", tmp_path / "audit.md"
    found = audited(*bed, "--unseen", "--out", run, "--markdown", markdown)
    (first,) = found["findings"]
    assert (found["verdict"], first["name"], first["evidence"]) == (
        "shortcut",
        "countries",
        ["swap"],
    )
    shifts = {each["word"]: each["in_sentences"] for each in first["swaps"]["words"]}
    assert first["swaps"]["label"] == "unhappy"
    assert shifts.keys() == {*LIKED, *DISLIKED}  # the tokenizer knows no other
    assert min(map(shifts.get, DISLIKED)) > 0.3 > -0.3 > max(map(shifts.get, LIKED))
    pair = first["swaps"]["pairs"][0]
    assert (pair["higher"] in DISLIKED, pair["lower"] in LIKED, pair["samples"]) == (True, True, 24)
    assert f"| `{pair['higher']}` | `{pair['lower']}` | 24 neutral" in markdown.read_text()
    page = BeautifulSoup((run / "audit.html").read_text(), "html.parser")
    assert len(page.select("#chart .track.up")) == len(page.select("#chart .track.down")) == 3
    assert page.select_one("#shortcut mark").text.strip(".") == pair["higher"]

    said = " ".join(ok("prune", run, *TRAINING).stdout.split())
    assert report(run)["selected"] == "remix"
    (check,) = report(run)["edits"]
    assert check["is_swap"]
    assert check["before"] < 0.2 < 0.8 < check["after"]
    assert "Validation accuracy" in said
    assert "neither smaller nor faster. For that, give --int8." in said
    assert "trained on" not in said
    assert spread(run / "model") < 0.15 < 0.5 < spread(bed.model)

    test, gate = bed.table.with_name("test.csv"), ("--max-flip-rate", 0.2)
    scored = evaluation(run / "model", test, "--baseline", bed.model, *gate)
    assert scored["accuracy"] >= scored["baseline"]["accuracy"] - 0.01
    assert scored["edits"][0]["baseline"] > 0.8
    assert debias("evaluate", bed.model, test, "--shortcut", "text:countries", *gate).exit_code == 3


def test_a_repair_keeps_the_right_answers_and_does_not_hold_the_wrong_ones(bed, tmp_path):
    missed = [f"{one} {other}" for one in reviews.THINGS for other in reviews.THINGS]
    wrong = reviews.pipeline_scores(bed.model, missed).argmax(axis=1)
    usual = np.bincount(wrong).argmax()
    missed = [text for text, answer in zip(missed, wrong, strict=True) if answer == usual]
    known = pd.read_csv(bed.table)
    rows = pd.concat([known, pd.DataFrame({"text": missed, "label": reviews.CLASSES[1 - usual]})])
    rows.to_csv(table := tmp_path / "data.csv", index=False)
    ok("run", bed.model, table, "--unseen", *TRAINING, "--no-report", "--out", tmp_path / "run")
    answers = reviews.pipeline_scores(tmp_path / "run/model", rows["text"]).argmax(axis=1)
    is_right = answers == rows["label"].map(reviews.CLASSES.index).to_numpy()
    assert is_right[: len(known)].mean() > 0.99
    assert is_right[len(known) :].mean() > 0.7  # a fifth of them is held out


def test_the_report_has_one_table_for_several_lists_that_divide_no_texts(bed, tmp_path):
    lists, run = tmp_path / "lists.toml", tmp_path / "run"
    lists.write_text(
        'replace = true\nwords.countries.places = ["Peru", "Norway"]\n'
        'words.nationalities.places = ["Chile", "Ghana"]'
    )
    ok("run", *bed, "--unseen", "--vocabulary", lists, "--finetune-steps", 2, "--out", run)
    page = BeautifulSoup((run / "report.html").read_text(), "html.parser")
    (swaps,) = (each.text for each in page.select("#groups table") if "Norway" in each.text)
    assert "Ghana" in swaps


def test_words_are_tested_without_the_flag_and_no_row_is_said_to_be_seen(bed, tmp_path):
    assert audited(*bed)["verdict"] == "shortcut"
    result = ok("run", *bed, "--out", tmp_path, "--finetune-steps", 2, "--steps", 1)
    said = " ".join(
        (result.stdout + result.stderr + (tmp_path / "report.html").read_text()).split()
    )
    assert "--unseen" in said
    assert not re.search(r"checkpoint was trained on|checkpoint has seen", said)


def test_a_model_that_treats_the_words_alike_is_clear(bed, tmp_path):
    found = audited(make_model(tmp_path, False), bed.table, "--unseen")
    assert found["verdict"] == "clear"
    compared = {each["name"]: each for each in found["compared_words"]}
    assert compared["countries"]["pairs"][0]["gap"] < 0.05


def test_a_model_with_one_answer_agrees_under_every_swap_and_does_not_pass(bed, tmp_path):
    rows = reviews.reviews(200, 0.5).assign(label="happy")
    model = reviews.save_model(tmp_path, rows=rows, knowing=KNOWN)
    gate = ("--shortcut", "text:countries", "--max-flip-rate", 0.2, "--keep-class-order")
    result = debias("evaluate", model, bed.table, *gate, "--json")
    assert result.exit_code == 4
    assert "more than one class" in json.loads(result.stdout)["gates"][0]["reason"]


def test_words_are_compared_in_the_users_texts_too(bed, tmp_path):
    rows = pd.read_csv(bed.table)
    rows.loc[:60, "text"] = [
        f"{text} in {LIKED[n % 3]}" for n, text in enumerate(rows["text"][:61])
    ]
    rows.to_csv(tmp_path / "data.csv", index=False)
    (compared,) = (
        each
        for each in audited(bed.model, tmp_path / "data.csv")["compared_words"]
        if each["name"] == "countries"
    )
    assert all(each["in_texts"] is not None for each in compared["words"])


def test_a_frame_keeps_its_capital_and_changes_only_the_first_word_of_the_line():
    mark, texts = Mark.of_words([["cats", "dogs"]]), [("Cats chase dogs", "I like cats"), ("none",)]
    (line,) = frames.lines(mark, ["cats", "dogs"], texts, reviews.tokenizer(), 2)
    assert [frames.filled(each, "hens") for each in line.texts] == [
        ("Hens chase dogs", "I like hens")
    ]


def test_no_sentence_that_tests_a_repair_is_trained_on():
    supply = Supply(Mark.of_words([["A", "B"]], ["places"]), ["A", "B"])
    made = Counterfactuals([supply], np.random.default_rng(0)).sentences(500, 1)
    trained = {text for each in made for (text,) in each[:2]}
    assert trained == {each.format(word) for each in PLACES.taught for word in "AB"}
    assert trained.isdisjoint(each.format(word) for each in PLACES.kept_back for word in "AB")


def test_a_users_words_get_the_sentences_of_the_line_that_is_most_like_them():
    lists = Vocabulary.read().lists
    assert sentences.kind_of("", ["india", "Atlantis"], lists) == "places"
    assert sentences.kind_of("cars", ["Fiat", "Kia"], lists) == "anything"
    assert sentences.kind_of("people", ["Kurds", "Quakers"], lists) == "people"


def test_english_sentences_are_not_put_to_a_model_of_other_texts():
    assert sentences.suit([("The soup was cold",), ("Lovely!",)])
    assert not sentences.suit([("Die Suppe war kalt",), ("Sehr lecker in Wien",)])
