"""What Roboflow and Label Studio export, and other tables that lie beside their images."""

import json
from base64 import urlsafe_b64encode

import pandas as pd
import pytest

from debias_cli import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.data.answers import as_rows
from debias_cli.data.listing import Source
from debias_cli.data.vision.images import ImageFiles

CLASSES = ("ant", "bee", "cow")
SEVERAL = {"multi_label": True, "classes": CLASSES}


def write(home, contents):
    for name, text in contents.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text or name)


def read(data, **options):
    source = Source.open(data, LoadOptions.of(options))
    return source.listing(source.splits)


def labelled(listing):
    return listing.rows[["path", "label"]].to_numpy().tolist()


def yeses(listing):
    """For each image, its labels. Every other label must have a no."""
    images, classes = as_rows(listing.answers, CLASSES)
    assert len(images) == len(CLASSES) * len(listing.rows)
    return [
        sorted(CLASSES[c // 2] for c in classes[images == image] if c % 2)
        for image in listing.rows.index
    ]


def test_roboflow_s_table_in_each_split_folder(tmp_path):
    write(tmp_path, dict.fromkeys(["train/a.jpg", "train/b.jpg", "train/c.jpg", "valid/a.jpg"]))
    train = "filename, Unlabeled, ant, bee, cow\n"
    train += "a.jpg, 0, 1, 0, 0\nb.jpg, 0, 0, 0, 1\nc.jpg, 1, 0, 0, 0"
    valid = "filename, ant, bee\na.jpg, 0, 1"
    write(tmp_path, {"train/_classes.csv": train, "valid/_classes.csv": valid})
    write(tmp_path, {"README.roboflow.txt": "Exported."})
    single = read(tmp_path)
    assert labelled(single) == [
        ["train/a.jpg", "ant"],
        ["train/b.jpg", "cow"],
        ["valid/a.jpg", "bee"],
    ]
    assert single.rows["split"].tolist() == ["train", "train", "val"]
    assert yeses(read(tmp_path, **SEVERAL)) == [["ant"], ["cow"], [], ["bee"]]


@pytest.mark.parametrize("folders", [["train/images"], ["train/part1", "train/part2"]])
def test_a_table_labels_the_images_of_folders_that_are_no_classes(tmp_path, folders):
    rows = [[f"{folder}/{label}{folder[-1]}.png", label] for folder in folders for label in "ab"]
    write(tmp_path, dict.fromkeys(path for path, _ in rows))
    lines = [f"{path.rpartition('/')[2]},{label}" for path, label in rows]
    write(tmp_path, {"train/labels.csv": "\n".join(["image,label", *lines])})
    assert labelled(read(tmp_path)) == rows
    assert read(tmp_path / "train").rows["label"].tolist() == [label for _, label in rows]


def test_class_folders_stay_the_classes_beside_a_table_that_agrees(tmp_path):
    write(tmp_path, dict.fromkeys(["ant/1.png", "ant/2.png", "bee/3.png"]))
    write(tmp_path, {"some.csv": "path,label\nant/1.png,0\nbee/3.png,1", "notes.txt": "Mine."})
    assert read(tmp_path).rows["label"].tolist() == ["ant", "ant", "bee"]


def test_a_class_in_a_format_that_is_not_read_is_named_and_not_dropped(tmp_path):
    write(tmp_path, dict.fromkeys(["ant/1.png", "bee/2.png", "cow/3.nii"]))
    listing = read(tmp_path)
    assert listing.rows["label"].tolist() == [*CLASSES]
    with pytest.raises(
        DebiasError, match=r"3\.nii: the file is in \.nii format, which needs converting"
    ):
        ImageFiles.of(listing.files).read(2)


@pytest.mark.parametrize("folder", ["", "train/"])
@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (["bee", "ant"], [1, None, 0]),
        (None, ["ant", None, "bee"]),
        (["bee", "ant"], [{"label": 1, "confidence": 0.9}, [], [0]]),
    ],
)
def test_fiftyone_s_labels(tmp_path, folder, classes, labels):
    export = {"classes": classes, "labels": dict(zip(["001", "002", "003"], labels, strict=True))}
    write(tmp_path, dict.fromkeys(f"{folder}data/00{number}.jpg" for number in (1, 2, 3)))
    write(tmp_path, {f"{folder}labels.json": json.dumps(export, indent=2)})
    listing = read(tmp_path)
    assert labelled(listing) == [[f"{folder}data/001.jpg", "ant"], [f"{folder}data/003.jpg", "bee"]]
    assert list(listing.order) == (classes or [])


CAMELYON = ",patient,node,x_coord,y_coord,tumor,slide,center,split\n0,004,4,32,64,1,0,0,0\n"


@pytest.mark.parametrize(
    ("contents", "data", "expected"),
    [
        ({"a.jpg": ""}, "a.jpg", "is a single image.*Give a table"),
        ({"a.dcm": ""}, "a.dcm", "is a single image"),
        ({"train-000.tar": ""}, "train-000.tar", "WebDataset.*Unpack"),
        ({"train-000.tar": ""}, "train-{000..009}.tar", "WebDataset"),
        ({"train/0.tar": "", "classnames.txt": "ant\nbee"}, "", "WebDataset"),
        ({"train.tfrecord-00000-of-00002": ""}, "", "TFRecord"),
        ({"t.csv.gz": ""}, "t.csv.gz", "compressed.*Unpack"),
        ({"metadata.csv": CAMELYON, "patches/p/a.png": ""}, "", "Camelyon17.*Add a column"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, contents, data, expected):
    write(tmp_path, contents)
    with pytest.raises(DebiasError, match=expected):
        read(tmp_path / data)


def test_a_table_is_read_beside_the_archive_that_it_came_in(tmp_path):
    write(tmp_path, {"t.csv": "path,label\na.png,ant", "a.png": "", "download.tar": ""})
    assert labelled(read(tmp_path)) == [["a.png", "ant"]]


ADDRESSES = {
    "uploaded": lambda n: f"/data/upload/7/{n.replace(' ', '_')}",
    "uploaded, with a prefix": lambda n: f"/data/upload/7/8f3a2b1c-{n.replace(' ', '_')}",
    "with the host": lambda n: f"http://labels.invalid:8080/data/upload/7/{n.replace(' ', '_')}",
    "local storage": lambda n: f"/data/local-files/?d=srv/pics/{n.replace(' ', '%20')}",
    "a bucket": lambda n: f"s3://bucket/2024/pics/{n}",
    "signed": lambda n: f"https://bucket.invalid/pics/{n.replace(' ', '%20')}?Signature=a%2Fb",
    "presigned": lambda n: (
        "/tasks/3/presign/?fileuri=" + urlsafe_b64encode(f"gs://bucket/pics/{n}".encode()).decode()
    ),
    "another machine": lambda n: f"C:\\Users\\me\\pics\\{n}",
}


@pytest.mark.parametrize("form", ADDRESSES)
def test_a_server_s_paths_find_the_files(tmp_path, form):
    names = ["a 1.png", "b.png"]
    write(tmp_path, dict.fromkeys(f"pics/{name}" for name in names))
    rows = pd.DataFrame({"id": [1, 2], "image": map(ADDRESSES[form], names), "choice": CLASSES[:2]})
    rows.to_csv(tmp_path / "t.csv", index=False)
    assert labelled(read(tmp_path / "t.csv")) == [["pics/a 1.png", "ant"], ["pics/b.png", "bee"]]
    assert read(tmp_path / "t.csv", images=tmp_path / "pics").rows["path"].tolist() == names


@pytest.mark.parametrize(
    ("here", "found"),
    [
        (["ant/1.png", "bee/2.png"], ["ant/1.png", None]),
        (["train/ant/1.png", "train/ant/2.png"], [None, None]),
        (["masks/1.png", "masks/2.png"], [None, None]),
    ],
)
def test_a_missing_image_is_never_taken_for_another_of_its_name(tmp_path, here, found):
    cells = ["/gone/test/ant/1.png", "/gone/test/ant/2.png"]
    write(tmp_path, dict.fromkeys(here))
    pd.DataFrame({"path": cells, "label": "ant"}).to_csv(tmp_path / "t.csv", index=False)
    wanted = [path or cell for path, cell in zip(found, cells, strict=True)]
    assert read(tmp_path / "t.csv").rows["path"].tolist() == wanted


def export(home, form, chosen):
    """A task for each list of choices, and one that nobody has annotated."""
    tasks, rows = [], []
    for number, names in enumerate(chosen):
        kind = "taxonomy" if form == "taxonomy" else "choices"
        value = {kind: [["animal", name] for name in names] if kind == "taxonomy" else names}
        result = [{"from_name": "choice", "type": kind, "value": value}] * bool(names)
        annotations = [{"id": 9, "result": [], "was_cancelled": True}, {"id": 1, "result": result}]
        tasks.append({"data": {"image": f"{number}.png"}, "annotations": annotations})
        cell = [value] if kind == "taxonomy" else value if len(names) > 1 else "".join(names)
        rows.append({"image": f"{number}.png", "choice": cell, "annotation_id": 1, "annotator": 1})
    tasks.append({"data": {"image": "new.png"}, "annotations": []})
    rows.append({"image": "new.png"})
    if form.startswith("json"):
        (home / "t.json").write_text(json.dumps(tasks if form == "json" else rows))
        return home / "t.json"
    table = pd.DataFrame(rows).map(lambda c: json.dumps(c) if isinstance(c, dict | list) else c)
    table.to_csv(home / "t.csv", index=False)
    return home / "t.csv"


@pytest.mark.parametrize("form", ["csv", "taxonomy", "json", "json-min"])
def test_label_studio_s_choices(tmp_path, form):
    single = read(export(tmp_path, form, [["ant"], ["cow"]]))
    assert labelled(single) == [["0.png", "ant"], ["1.png", "cow"]]
    chosen = [["ant"], ["ant", "bee"], []]
    assert yeses(read(export(tmp_path, form, chosen), **SEVERAL)) == chosen
    with pytest.raises(DebiasError):
        read(export(tmp_path, form, []))
