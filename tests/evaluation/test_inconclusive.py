"""A gate passes only if the rows could have failed it."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch
from junitparser import Error, JUnitXml
from scipy.stats import binomtest
from support import AS_STORED, answered, debias, make_bed, reads_red, train
from torch import nn
from torch.utils.data import TensorDataset

import debias_cli
from debias_cli import DebiasError
from debias_cli.data.vision.encoder import Encoder
from debias_cli.report import findings
from debias_cli.report.junit import junit
from debias_cli.report.markdown import markdown

TRAINING = [
    (18, "train", "a", "a", "land"),
    (2, "train", "a", "a", "water"),
    (18, "train", "b", "b", "water"),
    (2, "train", "b", "b", "land"),
]
OF_GROUPS = {"min-worst-group": 0.9, "max-worst-group-drop": 0.02, "max-group-drop": 0.02}
OF_ALL = {"min-accuracy": 0.9, "max-accuracy-drop": 0.02}


def right(split, usual, rare):
    """Rows that the model gets right, with `rare` in each group that breaks the tie."""
    return [
        (usual if (label == "a") == (place == "land") else rare, split, label, label, place)
        for label in "ab"
        for place in ("land", "water")
    ]


def gated(data, gates, **options):
    given = {"baseline": reads_red(), "groups": ["place"], **AS_STORED, **options}
    return debias_cli.evaluate(reads_red(), data, gates=gates, **given)


def passing():
    """A network whose logits are its two inputs."""
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(3)))
    model.load_state_dict({f"{layer}.weight": torch.eye(2) for layer in range(3)})
    return model


def outcomes(result):
    return {gate.outcome for gate in result.gates}


@pytest.mark.parametrize(
    ("training", "rare", "expected"),
    [(TRAINING, 0, "none"), ([], 0, "none"), (TRAINING, 2, "2"), (TRAINING, 30, None)],
)
def test_a_gate_on_groups_needs_rows_in_every_group(tmp_path, training, rare, expected):
    result = gated(answered(tmp_path, [*training, *right("test", 30, rare)]), OF_GROUPS | OF_ALL)
    *of_groups, accuracy, drop = result.gates
    assert accuracy.passed
    assert drop.passed
    assert result.passed == (expected is None)
    for gate in of_groups if expected else ():
        assert gate.outcome == "inconclusive"
        assert f"[a, place=water] has {expected}, [b, place=land] has {expected}." in gate.reason
        assert "About 30 examples in each" in gate.reason


@pytest.mark.parametrize(("rare", "expected"), [(4, "inconclusive"), (5, "passed")])
def test_a_handful_of_rows_meets_not_even_a_low_threshold(tmp_path, rare, expected):
    result = gated(answered(tmp_path, right("test", 30, rare)), {"min-worst-group": 0.4})
    assert outcomes(result) == {expected}


def test_a_group_that_training_lacks_too_is_taken_not_to_exist(tmp_path):
    rows = [row for row in (*TRAINING, *right("test", 30, 30)) if row[2::2] != ("a", "water")]
    assert gated(answered(tmp_path, rows), OF_GROUPS).passed


def test_groups_that_are_only_the_classes_show_nothing(tmp_path):
    result = gated(answered(tmp_path, [*right("train", 20, 0), *right("test", 30, 0)]), OF_GROUPS)
    assert all("only one value of place" in gate.reason for gate in result.gates)


@pytest.mark.parametrize("rows", [right("test", 1, 0), [(40, "test", "a", "a", "land")]])
def test_two_rows_or_one_class_say_nothing_of_the_accuracy(tmp_path, rows):
    assert outcomes(gated(answered(tmp_path, [*TRAINING, *rows]), OF_ALL)) == {"inconclusive"}


@pytest.mark.parametrize(("answer", "expected"), [("b", "inconclusive"), ("a", "passed")])
def test_blank_cells_cannot_hide_the_rows_that_fail(tmp_path, answer, expected):
    data = answered(tmp_path, [*TRAINING, *right("test", 60, 15), (5, "test", "a", answer, "")])
    (gate,) = gated(data, {"min-worst-group": 0.9}).gates
    assert (gate.value, gate.outcome) == (1, expected)


@pytest.mark.parametrize(
    ("unseen", "answer", "expected"),
    [(0, "a", "inconclusive"), (15, "b", "inconclusive"), (15, "a", "passed")],
)
def test_patients_who_are_in_training_are_no_evidence(tmp_path, unseen, answer, expected):
    rows = [
        (count, split, label, label, "land", f"{label}{number}")
        for split, count in (("train", 1), ("test", 4))
        for label in "ab"
        for number in range(20)
    ]
    rows += [(1, "test", "a", answer, "land", f"new {number}") for number in range(unseen)]
    data = answered(tmp_path, rows, ("place", "patient_id"))
    (gate,) = gated(data, {"min-accuracy": 0.9}).gates
    assert gate.outcome == expected
    assert gate.passed or "among the training rows" in gate.reason


def test_a_pass_states_the_bound_that_it_proves(tmp_path):
    rows = [*right("test", 30, 0), (20, "test", "a", "a", "water"), (7, "test", "a", "b", "water")]
    data = answered(tmp_path, [*rows, (30, "test", "b", "b", "land")])
    result = gated(data, {"min-worst-group": 0.7, "max-accuracy-drop": 0.02})
    low = binomtest(20, 27).proportion_ci(method="wilson").low
    assert result.passed
    assert result.to_dict()["gates"][0]["bound"] == pytest.approx(low)
    for text in (markdown(result), junit(result)):
        assert "every group's accuracy is at least 55.3%. More examples are needed" in text
        assert "the accuracy falls by no more than 2.4 points" in text


@pytest.mark.parametrize("split", ["train", "all"])
def test_the_training_split_passes_no_gate(tmp_path, split):
    data = answered(tmp_path, [*right("train", 30, 30), *right("test", 1, 1)])
    result = gated(data, OF_GROUPS | OF_ALL, split=split)
    assert outcomes(result) == {"inconclusive"}
    assert "120 of the" in result.warnings[0]


def test_copies_of_a_file_count_once_and_spoil_nothing(tmp_path):
    def with_copies(rows, times):
        table = pd.read_csv(answered(tmp_path, rows))
        firsts = table.groupby(["label", "place"]).head(1)
        copies = [firsts.assign(path=f"{n}-" + firsts["path"]) for n in range(times)]
        for each in copies:
            for source, target in zip(firsts["path"], each["path"], strict=True):
                shutil.copy(tmp_path / source, tmp_path / target)
        pd.concat([table, *copies]).to_csv(tmp_path / "data.csv", index=False)
        return gated(tmp_path / "data.csv", {"min-worst-group": 0.9})

    few = with_copies(right("test", 1, 1), 40)
    assert "copies of other rows" in few.gates[0].reason
    assert few.groups[0].interval[0] < 0.25
    assert with_copies(right("test", 30, 30), 40).passed


def test_crossing_with_a_column_that_is_blank_where_the_model_fails_does_not_pass(tmp_path):
    rows = [(*row, site) for row in right("test", 40, 30) for site in "xy"]
    rows += [(30, "test", "a", "b", "water", ""), (400, "test", "a", "a", "land", "")]
    data = answered(tmp_path, rows, ("place", "site"))
    result = gated(data, {"min-worst-group": 0.8}, groups=["place", "site"], cross=True)
    assert outcomes(result) == {"failed"}


def test_a_label_with_one_answer_or_none_is_not_vouched_for():
    model = passing()

    def judged(blue):
        answers = torch.stack([torch.arange(80.0) % 2, blue], dim=1)
        data = TensorDataset(
            (2 * answers.nan_to_num() - 1) * torch.linspace(1, 2, 80)[:, None], answers
        )
        gates = {"min-auroc": 0.9, "max-auroc-drop": 0.02, "max-group-drop": 0.02}
        given = {"multi_label": True, "classes": ["red", "blue"]}
        return debias_cli.evaluate(model, data, baseline=model, gates=gates, **given)

    assert judged(torch.arange(80.0) // 40).passed
    for blue in (torch.zeros(80), torch.full([80], torch.nan), 1.0 * (torch.arange(80) < 2)):
        assert all("[blue=" in gate.reason for gate in judged(blue).gates)


def test_an_inconclusive_gate_exits_4_in_every_output_unless_another_fails(tmp_path):
    train(bed := make_bed(tmp_path / "bed"))
    xml, page = tmp_path / "gates.xml", tmp_path / "gates.md"
    given = ("evaluate", bed.model, bed.table, "--group", "place", "--baseline", bed.model)
    given += ("--max-group-drop", 0.1, "--json", "--junit", xml, "--markdown", page)
    result = debias(*given)
    found = json.loads(result.stdout)
    (gate,) = found["gates"]
    assert (result.exit_code, found["passed"], gate["passed"]) == (4, False, False)
    assert gate["outcome"] == "inconclusive"
    assert gate["reason"] in result.stderr
    assert page.read_text().startswith("### Inconclusive: these examples aren't enough")
    (suite,) = JUnitXml.fromfile(str(xml))
    ((error,),) = (case.result for case in suite)
    assert (suite.errors, suite.failures, type(error)) == (1, 0, Error)
    assert debias(*given, "--min-sparsity", 0.5).exit_code == 3


@pytest.mark.parametrize("training", [TRAINING, []])
@pytest.mark.parametrize("role", ["model", "baseline"])
@pytest.mark.parametrize(("sign", "expected"), [(0, "near chance"), (-1, "out of order")])
def test_a_gated_model_that_is_misread_is_an_error(tmp_path, training, role, sign, expected):
    data = answered(tmp_path, [*training, *right("test", 15, 15)])
    given = {"model": reads_red(), "baseline": reads_red(), "data": data, **AS_STORED}
    given |= {role: reads_red(sign), "groups": ["place"]}
    with pytest.raises(DebiasError, match=f"The {role}.* {expected}"):
        debias_cli.evaluate(gates=OF_ALL, **given)
    assert debias_cli.evaluate(gates=OF_ALL, keep_class_order=True, **given).gates


@pytest.mark.parametrize(("training", "groups"), [(TRAINING, []), ([], ["place"])])
def test_a_shortcut_that_puts_a_model_at_chance_fails_the_gate(tmp_path, training, groups):
    places = {"land": "a", "water": "b"}
    rows = [(15, "test", label, said, place) for label in "ab" for place, said in places.items()]
    result = gated(answered(tmp_path, [*training, *rows]), {"min-accuracy": 0.9}, groups=groups)
    assert (result.accuracy, outcomes(result)) == (0.5, {"failed"})


def audited(data, max_gap, model=None, **options):
    found = debias_cli.audit(model or reads_red(), data, max_gap=max_gap, **AS_STORED, **options)
    assert found.passed == found.gates[0].passed == found.to_dict()["passed"]
    return found, found.gates[0]


@pytest.mark.parametrize(
    ("validation", "max_gap", "expected"),
    [
        (right("val", 80, 40), 0.1, None),
        (right("val", 10, 10), 0.1, "About 240 would be enough"),
        ([(1, "val", "a", "a", "land")], 0.5, "(1), any gap could be missed"),
        ([], 0.5, "no unseen validation rows"),
        (right("val", 100, 0), 0.2, "The class is tied to place"),
        ([*right("val", 100, 0), (40, "val", "a", "a", "water")], 0.2, "[b, land] has none"),
    ],
)
def test_max_gap_passes_only_if_such_a_gap_would_have_shown(
    tmp_path, validation, max_gap, expected
):
    found, gate = audited(answered(tmp_path, [*right("train", 90, 10), *validation]), max_gap)
    if expected:
        assert gate.outcome == "inconclusive"
        assert expected in gate.reason
    else:
        assert gate.passed
        assert found.smallest_gap <= max_gap


def test_max_gap_sees_a_mild_shortcut_that_is_above_it(tmp_path):
    rows = [*right("train", 70, 30), *right("val", 150, 85), (15, "val", "a", "b", "water")]
    _, gate = audited(answered(tmp_path, rows), 0.1)
    assert (gate.outcome, gate.value) == ("failed", pytest.approx(0.15))


def test_a_named_group_with_a_large_gap_is_not_clear_although_it_goes_with_no_class():
    torch.manual_seed(0)
    labels, on_water = torch.arange(1600) % 2, torch.arange(1600) // 2 % 2
    margins = torch.randn(1600) + 2 - 1.6 * on_water
    inputs = torch.eye(2)[labels] * margins[:, None] + torch.randn(1600, 1)
    train, val = (
        TensorDataset(*pair) for pair in zip(inputs.chunk(2), labels.chunk(2), strict=True)
    )
    given = {"val": val, "attributes": {"place": on_water}, "group": "place", "max_gap": 0.2}
    found = debias_cli.audit(passing(), train, **given)
    (gate,) = found.gates
    assert (found.verdict, gate.passed) == ("inconclusive", False)
    assert f"differs by {100 * found.cleared[0].gap:.0f} points with place" in gate.reason


def test_the_headline_the_evidence_and_the_command_are_about_one_finding(tmp_path):
    rows = [
        (count, split, label, said, place, site)
        for split in ("train", "val")
        for label, other in ("ab", "ba")
        for count, said, place, site in [
            (60, label, label, label),
            (20, other, other, label),
            (10, other, label, other),
            (10, label, label, other),
        ]
    ]
    data = answered(tmp_path, rows, ("place", "site"))
    found = debias_cli.audit(reads_red(), data, group=["site"], **AS_STORED)
    assert [each.name for each in found.findings if each.confirmed] == ["site", "place"]
    assert 'relies on the attribute "site" and' in "".join(findings.headline(found))
    assert findings.repair_options(found) == ["--group", "site"]
    unsure = [replace(each, confirmed=False, suspected=False) for each in found.findings]
    doubtful = replace(found, verdict="inconclusive", findings=unsure)
    assert '"site"' in "".join(findings.headline(doubtful))


def test_max_gap_needs_the_encoder_that_was_wanted_and_a_model_that_works(tmp_path, monkeypatch):
    def unreachable(*_):
        raise DebiasError("The encoder couldn't be downloaded.")

    data = answered(tmp_path, [*right("train", 90, 10), *right("val", 100, 100)])
    assert "near chance" in audited(data, 0.3, reads_red(0))[1].reason
    monkeypatch.delenv("DEBIAS_ENCODER")
    monkeypatch.setattr(Encoder, "open", unreachable)
    assert "--encoder none" in audited(data, 0.3)[1].reason
    assert audited(data, 0.3, encoder="none")[1].passed


def test_max_gap_does_not_count_validation_patients_who_are_in_training(tmp_path):
    rows = [
        (1, split, label, label, f"{label}{number}")
        for split in ("train", "val")
        for label in "ab"
        for number in range(60)
    ]
    _, gate = audited(answered(tmp_path, rows, ["patient_id"]), 0.3)
    assert "among the training rows" in gate.reason


def test_a_column_that_follows_the_class_only_in_training_is_the_first_finding(tmp_path):
    sites = {"north": "a", "south": "b"}
    rows = [(40, "train", label, label, site, label) for site, label in sites.items()]
    rows += [(20, "val", y, said, site, y) for y in "ab" for site, said in sites.items()]
    found, gate = audited(answered(tmp_path, rows, ["hospital", "name_of_class"]), 0.1)
    assert (found.findings[0].name, found.findings[0].gap) == ("hospital", 1)
    assert (found.restating, gate.outcome) == (["name_of_class"], "failed")
