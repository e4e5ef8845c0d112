import json
import re

import numpy as np
import pandas as pd
import pytest
import reviews
import torch
from bs4 import BeautifulSoup
from support import evaluation, ok, refused, report

from debias_cli.auditing.vocabulary import Vocabulary
from debias_cli.data.text import attributes, edits, marks, passages
from debias_cli.data.text.counterfactuals import Counterfactuals

pytestmark = pytest.mark.usefixtures("_one_onnx_registry")
MARKUP = "<script>x</script>"


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    return reviews.make_bed(tmp_path_factory.mktemp("named"))


def audited(*arguments):
    return json.loads(ok("audit", *arguments, "--json").stdout)


def test_a_shortcut_is_named_repaired_and_gated_as_onnx(named, tmp_path):
    rows, run = pd.read_csv(named.table), tmp_path / "run"
    rows.loc[(rows["label"] == "happy") & rows["named"] & (rows["split"] != "test"), "text"] += (
        f" {MARKUP}"
    )
    rows.drop(columns="named").to_csv(table := tmp_path / "blind.csv", index=False)
    found = audited(named.model, table, "--out", run)
    first = found["findings"][0]
    assert (found["verdict"], first["name"], first["estimated"]) == (
        "shortcut",
        "first names",
        False,
    )
    assert first["edit"]["flipped"] > 0.5 > 0.25 > first["edit"]["control"]
    assert {*found["class_words"]["happy"]} >= {*reviews.PRAISE[0]}

    ok("prune", run, "--finetune-steps", 60, "--finetune-lr", 0.002, "--int8", "--onnx")
    assert report(run)["candidates"]["remix"]["settings"]["mix"] == ["words"]
    (check,) = report(run)["edits"]
    assert check["before"] < 0.5 < 0.9 < check["after"]
    groups, samples = (pd.read_csv(run / name) for name in ("audit/groups.csv", "samples.csv"))
    seen = rows[rows["split"] != "test"]
    assert samples["label"].tolist() == seen["label"].tolist()
    assert groups["conflicting"].tolist() == (seen["named"] == (seen["label"] == "happy")).tolist()
    for name in ("audit.html", "report.html"):
        page = BeautifulSoup((run / name).read_text(), "html.parser")
        assert {each.text for each in page.select("#shortcut mark")} <= {*reviews.NAMES}
        assert page.select("#shortcut mark")
        assert MARKUP in page.select_one("#shortcut").text
        assert len(page.select("script")) == 2 * (name == "audit.html")  # the review's own
        assert not re.search(r"\bimages?\b", page.body.text)
    before, after = page_flip(run)
    assert after.mark.text in reviews.NAMES
    assert after.text.replace(after.mark.text, "").split() == before.text.split()

    gate = ("--baseline", named.model, "--shortcut", "text:first names", "--min-worst-group", 0.7)
    for model in (run, run / "deploy/model.onnx", run / "deploy/model.int8.onnx"):
        scored = evaluation(model, named.table, *gate, "--group", "named")
        assert (
            scored["worst_group_accuracy"] > 0.85 > 0.3 > scored["baseline"]["worst_group_accuracy"]
        )


def page_flip(run):
    return BeautifulSoup((run / "audit.html").read_text(), "html.parser").select(
        ".flip blockquote"
    )[:2]


def test_a_model_with_no_shortcut_is_cleared_and_not_harmed(tmp_path):
    bed = reviews.make_bed(tmp_path, tie=0.5)
    assert audited(*bed, "--out", tmp_path / "run")["verdict"] == "clear"
    ok("prune", tmp_path / "run", "--no-report")
    assert report(tmp_path / "run")["selected"] in ("refit", "original")
    scored = evaluation(tmp_path / "run", bed.table, "--baseline", bed.model)
    assert scored["accuracy"] >= scored["baseline"]["accuracy"] - 0.02


def test_a_rare_word_is_confirmed_by_its_edit_although_it_hardly_goes_with_the_class(
    named, tmp_path
):
    rows = pd.read_csv(named.table).query("split != 'test'")
    rows = pd.concat([rows[rows["named"]][:20], reviews.reviews(500, 0.5, 5).query("not named")])
    rows[["text", "label"]].to_csv(tmp_path / "rare.csv", index=False)
    (first, *_) = audited(named.model, tmp_path / "rare.csv", "--keep-class-order")["findings"]
    assert first["association"] < 0.25
    assert (first["name"], first["confirmed"]) == ("first names", True)
    assert "edit" in first["evidence"]


def test_words_are_named_on_the_command_line_or_in_a_file(named, tmp_path):
    (tmp_path / "lists.toml").write_text('[words.staff]\ncooks = ["Omar", "wei"]\n')
    given = (*named, "--out", tmp_path / "run")
    found = audited(
        *given,
        "--vocabulary",
        tmp_path / "lists.toml",
        "--shortcut",
        "text:Staff",
        "--shortcut",
        "words:OMAR, wei",
        "--shortcut",
        "words:soup",
    )
    by_name = {each["name"]: each for each in found["findings"]}
    assert by_name["staff"]["confirmed"]
    assert by_name["staff"]["association"] == by_name["words OMAR, wei"]["association"]
    assert [each["name"] for each in found["cleared"]] == ["word soup"]
    assert "words:" in refused("audit", *given, "--shortcut", "on land,on water")
    assert "nothing to compare" in refused("audit", *given, "--shortcut", "text:links")


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("Y\u2019all, O'Maria and MARIA's", ["Y\u2019all", "Maria", "MARIA"]),
        ("Mariam said y'allow", []),
        ("New\nYork, not New Yorker", ["New\nYork"]),
        ("我喜欢北京的C++课", ["北京", "C++"]),
    ],
)
def test_a_list_matches_whole_words_in_any_case_and_script(text, matches):
    mark = marks.Mark.of_words([["maria", "y'all", "new york", "北京", "c++"]])
    assert mark.found_in((text,)) == matches


def test_a_signature_counts_as_apart_from_the_class_only_if_both_classes_have_it():
    labels = np.arange(200) % 2
    ends = ["\n-- \nSent from my phone"] * 20 + [". Well done!", ""] * 20 + [""] * 140
    texts = [(f"Note {number} is here{end}",) for number, end in enumerate(ends)]
    found = [e for e in attributes.attributes(texts, labels, {}, bool) if e.source == "strings"]
    assert {each.values[1]: (each.codes.sum(), each.external) for each in found} == {
        'with "Sent from my phone"': (20, True),
        'with "Well done!"': (20, False),
    }


def test_the_properties_of_a_text_are_measured():
    texts = [("see www.example.org @ana #news", "NOT SO, NO!")] * 6 + [("a b", "a b")] * 6
    lists = {"negation": Vocabulary.read().lists["negation"]}
    found = {e.name: e for e in attributes.attributes(texts, np.arange(12) % 2, lists, bool)}
    assert all(each.codes[0] == (name != "overlap of the pair") for name, each in found.items())
    assert {name for name, each in found.items() if each.external} == {*marks.PATTERNS}
    assert found.keys() == {*marks.PATTERNS, "negation", *attributes.MEASURES}


def varied(parts, *supply):
    """Every edit that training makes of a text, given the fields that a task set has stored."""
    stored = torch.tensor([*json.dumps(supply).encode()], dtype=torch.uint8)
    made = Counterfactuals(edits.Supply.all_in(stored), np.random.default_rng(0))
    return {made.varied(parts) for _ in range(40)}


def test_training_swaps_a_word_for_one_of_its_kind_and_keeps_a_pair_in_agreement():
    mark = marks.Mark.of_words([["cats", "dogs"], ["red", "blue"]])
    assert varied(("Cats are red", "I like cats"), mark, ["red"], False) == {
        (f"{animal.title()} are {colour}", f"I like {animal}")
        for animal in ("cats", "dogs")
        for colour in ("red", "blue")
    }


def test_training_inserts_a_word_only_if_its_list_is_scarce_and_names_no_topic():
    mark, given = marks.Mark.of_words([["red", "blue"]]), {("red plain",), ("plain red",)}
    assert varied(("plain",), mark, ["red"], True) == {("plain",), *given}
    assert varied(("plain",), mark[:2], ["red"]) == {("plain",), *given}  # as format 1 stored it
    assert varied(("plain",), mark, ["red"], False) == {("plain",)}
    assert varied(("plain",), mark._replace(is_topical=True), ["red"], True) == {("plain",)}


def test_a_long_text_is_shown_around_its_marked_word():
    passage = passages.with_matches((f"{'far ' * 200}needle{' away' * 200}",), "needle")
    assert [piece for piece, is_marked in passage if is_marked] == ["needle"]
    assert passage[0][0] == passage[-1][0] == "…"
    assert sum(len(piece) for piece, _ in passage) == passages.SHOWN + 2


def test_training_gives_a_link_to_half_of_the_texts_whether_or_not_they_had_one():
    for text in ("see www.a.org", "see"):
        found = varied((text,), marks.Mark(marks.PATTERNS["links"]), ["www.b.org"])
        assert found == {("see",), ("see www.b.org",), ("www.b.org see",)}


def test_a_list_is_tested_in_both_classes_since_its_words_may_go_with_different_ones(
    named, tmp_path
):
    """The list is commoner in the happy class, through a word that the model ignores."""
    (tmp_path / "lists.toml").write_text('[words.mixed]\nwords = ["Omar", "great", "lovely"]\n')
    rows = pd.read_csv(named.table).drop(columns="named")
    rows.to_csv(tmp_path / "blind.csv", index=False)
    found = audited(named.model, tmp_path / "blind.csv", "--vocabulary", tmp_path / "lists.toml")
    mixed = next(each for each in found["findings"] if each["name"] == "mixed")
    assert "into [happy, without mixed]" in mixed["edit"]["description"]
    assert mixed["edit"]["flipped"] > 0.5
