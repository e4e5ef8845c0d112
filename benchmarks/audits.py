"""What an audit finds on a benchmark's blind table, and how well that agrees with the truth.

python benchmarks/audits.py FOLDER...

A folder holds model/, blind.csv, and metadata.csv with the true attributes, as `make_beds.py`
writes them. Its run folder is kept inside it.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import debias_cli
from debias_cli.auditing.search import audit
from debias_cli.base.runtime import Runtime
from debias_cli.data.attribute import Attribute
from debias_cli.options.settings import Settings
from debias_cli.store.folder import RunFolder
from debias_cli.store.workspace import Workspace


def agreement(attribute: Attribute, truth: pd.Series) -> float:
    """The share of rows whose true value is the commonest among those of their found value."""
    table = pd.crosstab(
        attribute.codes, truth.to_numpy()[attribute.rows], attribute.weights, aggfunc="sum"
    ).fillna(0)
    return table.max(axis=1).sum() / table.to_numpy().sum()


def tenfold(folder: Path) -> None:
    """The processor time after `embed`, on all the rows and on a tenth. The encoder is left out:
    its time is the same for any data larger than the sample, and would only lower the ratio."""
    table, seconds = pd.read_csv(folder / "blind.csv", dtype=str), []
    for step in (100, 10, 1):  # the first only warms up
        with TemporaryDirectory() as scratch:
            table[::step].to_csv(data := Path(scratch) / "data.csv", index=False)
            run = debias_cli.embed(folder / "model", data, Path(scratch) / "run", images=folder)
            start = time.process_time()
            run.cluster()
            run.audit(encoder="none")
            seconds.append(time.process_time() - start)
    ratio = seconds[2] / seconds[1]
    print(f"{folder.name}: {len(table):,} rows take {ratio:.1f} times as long as a tenth")


def main(folder: Path) -> None:
    debias_cli.audit(folder / "model", folder / "blind.csv", folder / "audit-run")
    workspace = Workspace(RunFolder.open(folder / "audit-run"))
    found, evidence, _ = audit(workspace, Settings(), Runtime.of(Settings()), every_column=True)
    table = pd.read_csv(folder / "metadata.csv", dtype=str, index_col="path")
    truth = table.loc[workspace.samples["path"]].drop(columns=["label", "split"])
    print(f"{folder.name}: {len(found.findings)} findings")
    for finding, each in zip(found.findings, evidence, strict=True):
        gap = f"gap {100 * finding.gap:.0f}" if finding.confirmed else "unconfirmed"
        agreements = [f"{name} {agreement(each.attribute, truth[name]):.0%}" for name in truth]
        print(
            f"  {finding.name} ({finding.source}): tie {finding.association:.2f}, {gap}",
            *agreements,
            sep="; ",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--tenfold", action="store_true", help="time it on more rows instead")
    given = parser.parse_args()
    for each in given.folders:
        (tenfold if given.tenfold else main)(each)
