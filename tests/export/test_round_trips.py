"""Whatever is written is read back the same, or refused by name."""

import csv
import io
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from support import mlp

from debias_cli import DebiasError
from debias_cli.base.options.loading import LoadOptions
from debias_cli.data.listing import Source
from debias_cli.models.from_state_dict import Stored
from debias_cli.models.opening import _read
from debias_cli.models.state_dict import unwrapped

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
SPLITS = st.sampled_from(["train", "val", "test"])
TRICKY = st.sampled_from(
    ["NA", "None", "01", "1e3", "-1", "true", "#x", "a,b", '5"', "label", "a;"]
)
CELLS = TRICKY | st.text("ab1é猫 ,;|\t\"'-.#", min_size=1, max_size=6).map(str.strip).filter(bool)
NAMES = st.text("ab1é猫 ,;'-#[]*", min_size=1, max_size=6).map(str.strip).filter(bool)


def rows_of(data):
    source = Source.open(data, LoadOptions())
    return source.listing(source.splits).rows[["path", "label", "split"]].to_numpy().tolist()


@seeded
@given(
    cells=st.lists(st.tuples(NAMES, CELLS, SPLITS), min_size=1, max_size=5),
    order=st.permutations(range(3)),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "My images\n", "Scans, by site; 2024\n\n"]),
)
def test_a_text_table(cells, order, separator, quoting, line_end, encoding, title):
    rows = [[f"{n}{name}.png", label, split] for n, (name, label, split) in enumerate(cells)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=line_end)
    writer.writerows([row[i] for i in order] for row in [["Path", "LABEL", "split"], *rows])
    with TemporaryDirectory() as folder:
        (path := Path(folder, "t.csv")).write_bytes((title + text.getvalue()).encode(encoding))
        assert rows_of(path) == rows


@seeded
@given(
    cells=st.lists(st.tuples(CELLS, SPLITS), min_size=1, max_size=5),
    suffix=st.sampled_from(["xlsx", "jsonl", "json", "parquet"]),
)
def test_a_table_of_another_format(cells, suffix):
    rows = [[f"{n}.png", *rest] for n, rest in enumerate(cells)]
    table = pd.DataFrame(rows, columns=["path", "label", "split"])
    with TemporaryDirectory() as folder:
        path = Path(folder, f"t.{suffix}")
        if "json" in suffix:
            table.to_json(path, orient="records", lines=suffix == "jsonl")
        else:
            {"xlsx": table.to_excel, "parquet": table.to_parquet}[suffix](path, index=False)
        assert rows_of(path) == rows


@seeded
@given(
    images=st.lists(st.tuples(NAMES, st.lists(NAMES, max_size=3)), min_size=1, max_size=5),
    suffix=st.sampled_from(["png", "JPG", "tiff"]),
    splits=st.sampled_from(
        [{"train": "train", "Valid": "val"}, {"Training": "train", "Testing": "test"}]
    ),
)
def test_class_folders(images, suffix, splits):
    rows = [
        ["/".join([folder, label, *inner, f"{n}.{suffix}"]), label, split]
        for folder, split in splits.items()
        for n, (label, inner) in enumerate(images)
    ]
    with TemporaryDirectory() as folder:
        for path, *_ in rows:
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).touch()
        assert sorted(rows_of(Path(folder))) == sorted(rows)


@seeded
@given(
    prefix=st.lists(st.sampled_from(["module", "_orig_mod", "model", "net", "0"]), max_size=3),
    entry=st.sampled_from([None, "state_dict", "model", "best", "safetensors"]),
    dtype=st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
    order=st.permutations(range(6)),
    fault=st.sampled_from([None, None, "missing", "reshaped", "extra"]),
)
def test_a_checkpoints_keys(prefix, entry, dtype, order, fault):
    network = mlp()
    keys = [list(network.state_dict())[index] for index in order]
    weights = {key: (network.state_dict()[key] + 1).to(dtype) for key in keys}
    changes = {"missing": {keys[0]: None}, "reshaped": {keys[0]: torch.ones(7, 7)}}
    changed = (changes | {"extra": {"9.bias": torch.ones(2)}}).get(fault, {})
    saved = {".".join([*prefix, k]): t for k, t in (weights | changed).items() if t is not None}
    with TemporaryDirectory() as folder:
        if entry == "safetensors":
            save_file(saved, path := Path(folder, "a"))
        else:
            torch.save({entry: saved, "epoch": 3} if entry else saved, path := Path(folder, "a"))
        stored = Stored(path, unwrapped(_read(path, LoadOptions(), None)[1]), LoadOptions())
        if fault:
            with pytest.raises(DebiasError, match=next(iter(changed))):
                stored.load_into(network, "mlp", "")
        else:
            assert stored.load_into(network, "mlp", "") == dict.fromkeys(keys, dtype)
            assert all(torch.equal(t, weights[k].float()) for k, t in network.state_dict().items())
