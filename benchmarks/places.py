"""The options that say where the benchmarks find their data, and where they keep their work."""

import argparse
from pathlib import Path


def add_places(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sources", type=Path, required=True, help="the folder of the data sets")
    parser.add_argument(
        "--root",
        type=Path,
        default=Path.home() / ".cache" / "debias-benchmarks",
        help="where beds and results are kept",
    )
