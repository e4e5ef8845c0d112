import shutil

from support import QUICK, make_bed, ok, plain_timm, refused, report


def run(bed, out, *more, rows=None):
    data = bed.variant(out.with_suffix(".csv"), rows) if rows else [bed.table]
    result = ok("run", bed.model, *data, "--out", out, *QUICK, *more)
    assert all(
        c["sparsity"] >= 0.5 for n, c in report(out)["candidates"].items() if n != "original"
    )
    return result


def test_empty_clusters(tmp_path):
    bed = make_bed(tmp_path / "bed")
    for path, label, *_ in bed.rows:
        if path not in ("images/0.png", "images/40.png"):
            source = "images/0.png" if label == "coat" else "images/40.png"
            shutil.copy(tmp_path / "bed" / source, tmp_path / "bed" / path)
    result = run(bed, tmp_path / "run", "--k", 6, "--method", "auto", "--method", "prusc", "-v")
    assert "prusc found no example that seems to break" in result.stderr
    assert result.stdout.count(" empty ") == 4


def test_a_class_with_three_images_and_no_validation_split(bed, tmp_path):
    train = [row for row in bed.rows if row[2] == "train"]
    coats, shirts = ([row for row in train if row[1] == label] for label in ("coat", "shirt"))
    result = run(bed, tmp_path / "run", rows=coats + shirts[:3])
    assert "the data has no validation split" in result.stdout
    expected = {"samples": 6, "held_out": True, "groups": "inferred", "columns": []}
    assert report(tmp_path / "run")["validation"].items() >= expected.items()
    assert report(tmp_path / "run")["selected"] != "original"


def test_one_image_a_class(tmp_path):
    bed = make_bed(tmp_path / "bed", sizes=(1, 1, 0))
    run(bed, tmp_path / "run")
    data = bed.variant(tmp_path / "train.csv", [row for row in bed.rows if row[2] == "train"])
    assert "--val" in refused("run", bed.model, *data, "--out", tmp_path / "other")


def test_a_class_without_training_rows(tmp_path):
    bed = make_bed(tmp_path / "bed", classes="abc", sizes=(8, 2, 0))
    result = run(
        bed, tmp_path / "run", rows=[row for row in bed.rows if row[1:3] != ["b", "train"]]
    )
    assert "There are no training rows for b" in result.stderr


def test_a_thousand_classes_in_eight_clusters(tmp_path):
    bed = make_bed(tmp_path / "bed", classes=[f"c{n}" for n in range(1000)], sizes=(2, 1, 0))
    result = run(bed, tmp_path / "run", "--k", 8, "--image-size", 16, "--batch-size", 64)
    assert "more classes (1000) than clusters (8)" in result.stderr
    assert len(result.stdout.splitlines()) < 100
    assert plain_timm(tmp_path / "run/model").num_classes == 1000
