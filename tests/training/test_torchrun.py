"""Two CPU processes over gloo."""

import pandas as pd
import pytest
import reviews
import torch
from safetensors.torch import load_file
from support import LIGHT_COLLECTION, QUICK, contents, make_bed, ok, report, torchrun

AS_NCCL = """
import os, sys
import torch.distributed as dist
from debias_cli.cli.app import main
from debias_cli.recipe.store.shards import Sharding

destroy = dist.destroy_process_group
dist.destroy_process_group = lambda: (dist.barrier(), destroy(), sys.stderr.write("left together"))
if os.environ["RANK"] == os.environ.get("FAILING"):
    Sharding.follow = lambda *_: 1 / 0
main()
"""


@pytest.fixture
def as_nccl(tmp_path):
    """debias, where leaving the process group is a collective."""
    (tmp_path / "as_nccl.py").write_text(LIGHT_COLLECTION + AS_NCCL)
    return [tmp_path / "as_nccl.py"]


def test_two_processes_embed_each_row_once_and_train_as_one_does(tmp_path, as_nccl):
    bed = make_bed(tmp_path / "bed", sizes=(25, 9, 0))
    rows = bed.variant(tmp_path / "data.csv", bed.rows[1:])  # 67, in batches of 7
    methods = ("--method", "remix", "--method", "sfp", "--objective", "dro", "--group", "place")
    given = ("run", bed.model, *rows, *methods, *QUICK, "--batch-size", 7, "--precision", "float32")
    one, two = tmp_path / "one", tmp_path / "two"
    alone, result = ok(*given, "--out", one), torchrun(*given, "--out", two, program=as_nccl)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == alone.stdout.replace(str(one), str(two)).split()
    assert result.stderr.count("Embedding the examples: done") == 1
    assert result.stderr.count("left together") == 2
    assert "Traceback" not in result.stderr

    assert contents(one).keys() == contents(two).keys()
    assert (one / "samples.csv").read_text() == (two / "samples.csv").read_text()
    torch.testing.assert_close(*(load_file(run / "embeddings/0.safetensors") for run in (one, two)))
    for name in ("remix/mask", "remix/finetune", "sfp/finetune"):
        losses = (pd.read_csv(run / f"candidates/{name}-losses.csv") for run in (one, two))
        pd.testing.assert_frame_equal(*losses, rtol=0.01)
    for name in ("remix", "sfp"):
        scores = [report(run)["candidates"][name]["validation"] for run in (one, two)]
        assert scores[0] == pytest.approx(scores[1])


def test_a_bad_image_in_the_second_process_is_reported_once(tmp_path):
    bed = make_bed(tmp_path / "bed")
    ninth = [row[0] for row in bed.rows if row[2] == "train"][8]
    (tmp_path / "bed" / ninth).write_text("no image")
    given = ("--out", tmp_path / "run", "--batch-size", 8, "--device", "cpu")
    result = torchrun("embed", bed.model, bed.table, *given)
    assert result.returncode
    (error,) = (line for line in result.stderr.splitlines() if line.startswith("Error: "))
    assert ninth in error
    assert "debias_cli/" not in result.stderr  # as it would be in a traceback of ours
    assert not (tmp_path / "run").exists()


def test_every_process_exits_when_one_fails_alone(bed, tmp_path, as_nccl, monkeypatch):
    monkeypatch.setenv("FAILING", "1")
    given = ("embed", bed.model, bed.table, "--out", tmp_path / "run", "--device", "cpu")
    result = torchrun(*given, program=as_nccl)
    assert result.returncode
    assert "ZeroDivisionError" in result.stderr
    assert "left together" not in result.stderr


def test_two_processes_train_on_texts_of_different_lengths_as_one_does(tmp_path):
    model, table = reviews.save_model(tmp_path / "model"), tmp_path / "rows.csv"
    reviews.reviews(40, 0.8).to_csv(table, index=False)
    given = ("run", model, table, "--method", "remix", *QUICK, "--batch-size", 7, "--no-report")
    given += (
        "--keep-class-order",
        "--allow-class-loss",
        "--device",
        "cpu",
        "--precision",
        "float32",
    )
    one, two = tmp_path / "one", tmp_path / "two"
    ok(*given, "--out", one)
    result = torchrun(*given, "--out", two)
    assert result.returncode == 0, result.stderr
    losses = (pd.read_csv(run / "candidates/remix/finetune-losses.csv") for run in (one, two))
    pd.testing.assert_frame_equal(*losses, rtol=0.01)
