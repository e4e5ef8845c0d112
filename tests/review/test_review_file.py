"""Reading and writing a review file, and learning an attribute from its examples."""

import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from debias_cli import DebiasError
from debias_cli.auditing.review.asking import worth_sorting
from debias_cli.auditing.review.learning import LIKELY, learned
from debias_cli.auditing.review.parsing import parsed, read_review
from debias_cli.auditing.review.shortcut import Review, Shortcut
from debias_cli.auditing.review.writing import as_toml

START = '[[shortcut]]\nname = "x"\ndecision = "repair"\n'


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "review.toml").write_text(text, encoding=encoding)
    return read_review(tmp_path / "review.toml")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (START + 'colum = "a"', "unknown key 'colum'.*Did you mean 'column'"),
        ('[[shortcuts]]\nname = "x"', "unknown key 'shortcuts'.*Did you mean 'shortcut'"),
        (START.replace("repair", "repiar") + 'column = "a"', "'repiar'.*Did you mean 'repair'"),
        ('[[shortcut]]\nname = "x"\ncolumn = "a"', '"x" has no decision'),
        (START, '"x" isn\'t defined'),
        (START + 'examples.one = ["1.png"]', '"x" isn\'t defined'),
        (START + 'column = "a"\nwords = ["b", "c"]', "both words and column"),
        (START + 'column = "a"\nexamples.b = ["1.png"]', "both column and examples"),
        (START + 'words = ["a", "A"]', "two or more different words"),
        (START + 'words = ["land", "sea"]\nexamples.lnad = ["1.png"]', "'lnad'.*mean 'land'"),
        (START + 'examples.a = ["1.png"]\nexamples.b = ["./1.png"]', "1.png .* both 'a' and 'b'"),
        (START + 'examples = ["1.png"]', "list its examples by value"),
        (START + 'column = "a"\nedit = "paste"', "the edit 'paste'"),
        (START + "column = 3", "text in quotes as its column"),
        (2 * (START + 'column = "a"\n'), 'Two shortcuts are named "x"'),
        (
            START + 'column = "a"\n[[shortcut]]\nname = "y"\ndecision = "ignore"\ncolumn = "A"',
            '"x" and "y" are the same attribute',
        ),
        ('[digests]\n"1.png" = "12"', "digest of 1.png"),
        ("shortcut = 3", "heading of its own"),
        ("[[shortcut]\n", "isn't TOML"),
    ],
)
def test_a_fault_is_refused_by_name(tmp_path, text, named):
    with pytest.raises(DebiasError, match=named):
        read(tmp_path, text)


def test_a_file_as_people_type_it_reads_as_the_clean_one(tmp_path):
    clean = (
        START + 'words = ["on land", "at sea"]\nedit = "colour"\nexamples."at sea" = ["a/1.png"]'
    )
    typed = '[Shortcut]\r\nName = " x"\r\nDecision = "Repair"\r\nwords = "on land, at sea"\r\n'
    typed += 'edit = "Color"\r\nexamples."At Sea" = \'.\\a\\1.png\'\r\n'
    assert read(tmp_path, typed, "utf-16") == read(tmp_path, clean)


NAMES = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8).map(lambda text: f"<{text}>")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(NAMES, NAMES, NAMES.filter(lambda name: "\\" not in name))
def test_any_name_is_written_as_text(name, value, path):
    shortcut = Shortcut(name, "repair", examples={value: [path], "other": ["2.png"]})
    review = Review([shortcut], [path], {path: "0123456789abcdef"})
    assert parsed(tomllib.loads(as_toml(review))) == review


@pytest.mark.parametrize("heading", ["[[shortcut]]", "[shortcut]"])
def test_adding_to_a_file_keeps_its_comments_and_its_other_entries(heading):
    earlier = f'# Ours.\n{heading}\nname = "x"  # Seen in May.\ndecision = "ignore"\ncolumn = "a"\n'
    added = Shortcut("y", "repair", examples={"b": ["1.png"], "c": ["2.png"]})
    text = as_toml(Review([Shortcut("x", "repair", column="a"), added]), earlier)
    text = as_toml(Review([Shortcut("z", "ignore", measure="size")]), text)
    assert all(comment in text for comment in ("# Ours.", "# Seen in May."))
    found = [(each.name, each.decision) for each in parsed(tomllib.loads(text)).shortcuts]
    assert found == [("x", "repair"), ("y", "repair"), ("z", "ignore")]


def rows_with(shares, count=900):
    """Each class has a look of its own, and has the values in the given shares."""
    rng, shares = np.random.default_rng(0), np.array(shares)
    labels = np.arange(count) % len(shares)
    values = np.array([rng.choice(shares.shape[1], p=shares[label]) for label in labels])
    looks, cues = rng.normal(size=(len(shares), 40)), rng.normal(size=(shares.shape[1], 40))
    return (looks[labels] + cues[values] + 1.4 * rng.normal(size=(count, 40))) / 12, labels, values


@pytest.mark.parametrize(
    "shares",
    [
        [[0.95, 0.05], [0.05, 0.95]],
        [[0.5, 0.5], [1, 0]],
        [[0.8, 0.2], [0.98, 0.02]],
        [[0.6, 0.4], [0.4, 0.6]],
        [[0.9, 0.05, 0.05], [0.05, 0.9, 0.05], [0.05, 0.05, 0.9]],
        [[0.95, 0.05], [0.05, 0.95]] * 6,
    ],
)
def test_a_few_examples_find_the_unusual_rows_of_every_class(shares):
    points, labels, values = rows_with(shares)
    is_rare = values != np.argmax(shares, axis=1)[labels]
    sorted_rows = np.r_[np.flatnonzero(is_rare)[:12], np.flatnonzero(~is_rare)[:36]]
    answers, ones = np.full(len(labels), -1), np.ones(len(labels))
    answers[sorted_rows] = values[sorted_rows]
    is_right = learned(points, labels, ones, answers, ones > 0).codes(LIKELY) == values
    assert is_right[sorted_rows].all()
    assert is_right[is_rare].mean() > 0.75
    assert is_right[~is_rare].mean() > 0.93


def faint_cue(strength, seed=0):
    """Rows whose class shows far more than the cue, with the hardest 48 of them sorted."""
    rng, labels = np.random.default_rng(seed), np.arange(1500) % 2
    values = np.where(rng.random(1500) < 0.95, labels, 1 - labels)
    points = rng.normal(size=(1500, 40))
    points[:, 0] += 2 * labels
    points[:, 1] += strength * values
    doubts = (points[:, 0] + points[:, 1] - 1 - strength / 2) * (1 - 2 * labels)
    answers = np.where(doubts >= np.sort(doubts)[-48], values, -1)
    answers[:12] = values[:12]
    return (points / 7, labels, np.ones(1500), answers, np.ones(1500, bool)), values


def test_a_reading_helps_only_as_far_as_it_agrees_with_the_examples():
    (given, values), rng = faint_cue(2), np.random.default_rng(1)
    others, is_rare = rng.normal(size=(1500, 50)), values != given[1]
    same = np.c_[others, rng.normal(size=1500) - 4 * values]
    alone, unhelped, helped = (learned(*given, None, each) for each in (None, others, same))
    assert (unhelped.codes(LIKELY) == alone.codes(LIKELY)).mean() > 0.99
    assert helped.chances[is_rare].mean() > alone.chances[is_rare].mean() + 0.1


def test_a_faint_cue_is_known_less_reliably_than_a_clear_one():
    faint, clear = (faint_cue(strength)[0] for strength in (1.5, 8))
    assert learned(*faint).reliability(faint[3] < 0) < 0.6
    assert learned(*clear).reliability(clear[3] < 0) > 0.95
    assert learned(*clear).reliability(np.zeros(1500, bool)) == 1


def test_rows_that_teach_nothing_may_break_the_shortcut_far_more_often():
    points, labels, values = rows_with([[0.95, 0.05], [0.05, 0.95]], 4000)
    is_rare, teaching = values != labels, np.arange(4000) < 1000
    kept = teaching | is_rare | (np.arange(4000) < 1150)
    answers = np.where((np.arange(4000) < 30) | (is_rare & (np.arange(4000) < 300)), values, -1)
    found = learned(points[kept], labels[kept], np.ones(kept.sum()), answers[kept], teaching[kept])
    assert (found.codes(LIKELY) == values[kept])[~teaching[kept]].mean() > 0.93


def test_the_examples_to_sort_are_mostly_doubted_and_none_is_asked_twice():
    labels, digests = np.arange(400) % 2, np.arange(400)
    digests[398] = 399  # a copy
    doubted = np.arange(400)[::-1]
    rows = worth_sorting([doubted], [], [], labels, digests, np.array([397]))
    assert len({*rows}) == 48
    assert rows[:2] == [399, 396]
    assert {*labels[[row for row in rows if row < 340]]} == {0, 1}
    assert sum(row >= 340 for row in rows) >= 36
    assert len(worth_sorting([doubted[-5:]], [], [], labels[:30], digests, np.array([], int))) == 30
