"""Options that can't work, or would do nothing, and the columns that options name."""

import pandas as pd
import pytest
from support import COLUMNS, NO_MASK, contents, mlp, ok, points, refused, report

import debias_cli

MISUSES = [
    ("--method sfp --objective irm", "Name a column with --environment or --group"),
    ("--method erm --objective vrex --environment place", "one of erm, irm, rex, dro"),
    ("--method prusc --group-source true", "needs true groups"),
    ("--method dfr --sparsity 0.3", "--sparsity has no effect on dfr"),
    ("--method erm --eta 1", "--eta has no effect on erm"),
    ("--eta 1", "--eta has no effect on refit or remix"),
    ("--method probe --mix style", "--mix has no effect on probe"),
    ("--method adjust", "give --method remix --mix none"),
    ("--augment none --warp 2", "with --augment none"),
    ("--effort max", "one of standard, quick, thorough"),
    ("--max-accuracy-drop 2", "from 0 to 1"),
    ("--select-group plaec", "Did you mean 'place'?"),
    ("--method afr --group place", "--group has no effect on afr with no --objective"),
    ("--method erm --environment place", "with no --objective"),
    ("--method prusc --alpha 1e-8", "with --mask sensitivity"),
    ("--method prusc --mask gumbel --sparsity 0.3", "with --mask gumbel"),
    ("--method prusc --beta 0 --sampling supcon", "with no contrastive loss"),
    ("--method erm --objective dro --group place --penalty 1", "with --objective dro"),
    ("--method dfr --group plaec", "Did you mean 'place'?"),
]


@pytest.mark.parametrize(("options", "expected"), MISUSES)
def test_a_misuse_is_refused_before_the_images_are_read(bed, tmp_path, options, expected):
    run = tmp_path / "run"
    assert expected in refused("run", bed.model, bed.table, "--out", run, *options.split())
    assert not run.exists()


def test_a_misuse_leaves_a_run_folder_as_it_was(finished):
    before = contents(finished)
    for options, expected in MISUSES:
        assert expected in refused("prune", finished, *options.split())
    assert contents(finished) == before


@pytest.mark.parametrize(
    ("line", "expected"),
    [("etta = 1", "Did you mean 'eta'?"), ("gamma = 1", "--gamma has no effect on sfp")],
)
def test_a_config_file_is_held_to_the_same_rules(clustered, tmp_path, line, expected):
    (config := tmp_path / "sfp.toml").write_text(line)
    assert expected in refused("prune", clustered, "--method", "sfp", "--config", config)


def test_an_option_reaches_the_methods_that_take_it(clustered):
    methods = ("--method", "afr", "--method", "dfr")
    ok("prune", clustered, *methods, "--group", "place", "--gamma", 3, *NO_MASK)
    afr, dfr = (report(clustered)["candidates"][name] for name in ("afr", "dfr"))
    assert (afr["groups"], afr["settings"]["gamma"]) == ([], 3)
    assert (dfr["groups"], "gamma" in dfr["settings"]) == (["place"], False)


def test_a_candidate_forgets_its_groups_when_they_are_not_named_again(clustered):
    ok("prune", clustered, "--method", "dfr", "--group", "place", *NO_MASK)
    ok("prune", clustered, "--method", "dfr", *NO_MASK)
    assert report(clustered)["candidates"]["dfr"]["groups"] == []


def test_a_method_without_a_mask_skips_that_stage(clustered):
    assert "debias finetune" in ok("taskset", clustered, "--method", "erm").stdout
    assert "no mask to learn for erm" in refused("mask", clustered)
    ok("finetune", clustered, "--finetune-steps", 1)
    ok("export", clustered, "--method", "erm")
    assert report(clustered)["selected"] == "erm"


def started(bed, tmp_path, site):
    """A run on a table with one more column, which `site` fills from a row's number and cells."""
    rows = [[*row, site(number, row)] for number, row in enumerate(bed.rows)]
    data = bed.variant(tmp_path / "data.csv", rows, [*COLUMNS, "Site"])
    ok("embed", bed.model, *data, "--out", tmp_path / "run")
    ok("cluster", tmp_path / "run")
    return ("prune", tmp_path / "run", "--method", "erm", "--objective", "rex", *NO_MASK)


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        (lambda _, row: "Oslo" if row[2] == "train" else "Lima", "nothing to compare"),
        (lambda number, _: number, "most groups would have only one row"),
        (lambda *_: "", "No train row has a value"),
        (lambda _, row: row[3] if row[1] == "coat" else "", "there are none of shirt"),
    ],
)
def test_a_column_that_gives_no_environments_is_refused(bed, tmp_path, site, expected):
    assert expected in refused(*started(bed, tmp_path, site), "--environment", "site")
    assert not (tmp_path / "run/candidates").exists()


def test_environments_follow_the_table_through_gaps_spellings_and_edits(bed, tmp_path):
    spellings = {"land": ["Land", " land"], "water": ["WATER", ""]}
    prune = started(bed, tmp_path, lambda number, row: spellings[row[3]][number % 2])
    assert "train rows that have no" in ok(*prune, "--environment", "site").stderr
    samples = pd.read_csv(tmp_path / "run/samples.csv")["path"]
    places = {row[0]: row[3] for row in bed.rows}

    def environments():
        task = pd.read_csv(tmp_path / "run/candidates/erm/taskset.csv")
        return len(task), set(
            zip(task["environment"], samples[task["row"]].map(places), strict=True)
        )

    gapped, pairs = environments()
    assert gapped < 48
    assert pairs == {(0, "land"), (1, "water")}
    filled = [[*row, row[3]] for row in reversed(bed.rows)]
    bed.variant(tmp_path / "data.csv", filled, [*COLUMNS, "Site"])
    ok(*prune, "--environment", "site")
    assert environments() == (48, pairs)


def test_a_dataset_needs_its_attributes_given_in_full(tmp_path):
    (train, cue), options = points(40, 0), {"methods": "dfr", "group": "cue"}
    for attributes, expected in [({}, "No attribute 'cue'"), ({"cue": cue[:-1]}, "39")]:
        with pytest.raises(debias_cli.DebiasError, match=expected):
            debias_cli.repair(
                mlp(), train, tmp_path, attributes=attributes, keep_class_order=True, **options
            )
