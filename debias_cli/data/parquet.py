"""Parquet files, and the images that Hugging Face data sets keep inside them.

Such an image's path is the file's, then its column and row: `train.parquet#image/12`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from debias_cli.base.errors import DebiasError

PACKED = re.compile(r"(.+\.parquet)#(.+)/(\d+)", re.IGNORECASE)


def read_parquet(path: Path) -> tuple[pd.DataFrame, tuple[str, ...], dict[str, list[str]]]:
    """Return the rows, the names of the image columns, and each ClassLabel column's classes.

    The images themselves stay on disk.
    """
    with pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        packed = [column.name for column in schema if _holds_bytes(column.type)]
        plain = file.read([name for name in schema.names if name not in packed])
        rows = plain.to_pandas(ignore_metadata=True, integer_object_nulls=True)
        for name in packed:
            first = next(file.iter_batches(1, columns=[name]), None)
            if first is None or _bytes(first[name][0].as_py()):
                rows[name] = [f"{path.name}#{name}/{row}" for row in range(file.metadata.num_rows)]
            else:  # the struct points to a file instead
                rows[name] = [(cell or {}).get("path") for cell in file.read([name])[0].to_pylist()]
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    features = info.get("features", {}).items()
    named = {name: f["names"] for name, f in features if isinstance(f, dict) and "names" in f}
    for name, classes in named.items():
        rows[name] = rows[name].map(dict(enumerate(classes)))
    return rows, tuple(packed), named


def unpack(root: Path, paths: Iterable[str], folder: Path) -> dict[str, Path]:
    """Copy each of these images to a file of its own, since Parquet has no random access."""
    wanted: dict[tuple[str, str], dict[int, Path]] = defaultdict(dict)
    files = {path: folder / str(number) for number, path in enumerate(paths)}
    for path, target in files.items():
        if match := PACKED.fullmatch(path):
            wanted[match[1], match[2]][int(match[3])] = target
    for (name, column), targets in wanted.items():
        try:
            with pq.ParquetFile(root / name) as file:
                batches = file.iter_batches(64, columns=[column])
                for row, cell in enumerate(c for batch in batches for c in batch[0].to_pylist()):
                    if row in targets:
                        targets[row].write_bytes(_bytes(cell))
        except (OSError, pa.ArrowException) as error:
            raise DebiasError(
                f"Can't copy the images in {root / name} to {folder}: {error}. Check the file, or "
                "set TMPDIR to a folder with room for them."
            ) from error
    return files


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in [member.name for member in kind]
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _bytes(cell: Any) -> bytes:
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""
