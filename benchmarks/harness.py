"""What the benchmarks share: running debias, keeping results, and scoring without debias."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import timm
import torch
from make_beds import DEVICE
from torch import Tensor, nn


def debias(*arguments: object) -> tuple[str, float]:
    """Run a command as a user would, and return what it prints and its CPU seconds."""
    start = sum(os.times()[2:4])
    said = subprocess.check_output([sys.executable, "-m", "debias_cli", *map(str, arguments)])
    return said.decode(), sum(os.times()[2:4]) - start


def kept(file: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return the figures in the file, which are measured and written if there are none yet."""
    if not file.exists():
        print(f"Measuring {file}", file=sys.stderr, flush=True)
        figures = measure()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(figures))
    return json.loads(file.read_text())


def plain_timm(folder: Path) -> nn.Module:
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


@torch.no_grad()
def logits_of(model: nn.Module, images: Tensor) -> Tensor:
    model.to(DEVICE, memory_format=torch.channels_last).eval()
    return torch.cat([model(batch.to(DEVICE)).cpu() for batch in images.split(64)])


def by_group(rows: pd.DataFrame, hits: Any, *groupings: Sequence[str]) -> pd.Series:
    """Return the accuracy on each group of each set of columns in turn.

    By default the sets are the class with each attribute, or else the class alone.
    """
    attributes = [["label", name] for name in rows.columns[3:] if name != "environment"]
    right, sets = pd.Series(hits, rows.index), groupings or attributes or [["label"]]
    return pd.concat([right.groupby([rows[name] for name in names]).mean() for names in sets])


def cell(values: Iterable[float]) -> str:
    """In percent: the mean over the seeds, and half their range."""
    points = 100 * pd.Series(list(values))
    spread = f" ±{(points.max() - points.min()) / 2:.1f}" if len(points) > 1 else ""
    return f"{points.mean():.1f}{spread}"


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(header) - 1))
    print(f"### {title}\n", *lines, "", sep="\n", flush=True)
