"""What an audit finds on a benchmark's blind table, and how well that agrees with the truth.

python benchmarks/audits.py FOLDER... --table blind --table train-only

A folder holds model/, blind.csv, and metadata.csv with the true attributes, as `make_beds.py`
writes them. Its run folders are kept inside it. Set DEBIAS_CACHE, so that they share embeddings.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import debias_cli
from debias_cli.base.options.settings import Settings
from debias_cli.base.runtime import Runtime
from debias_cli.data.attribute import Attribute
from debias_cli.recipe.audit import audit
from debias_cli.recipe.store.folder import RunFolder
from debias_cli.recipe.store.workspace import Workspace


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


def main(folder: Path, table: str) -> None:
    start, out = time.process_time(), folder / f"run-{table}"
    run = debias_cli.embed(folder / "model", folder / f"{table}.csv", out)
    run.cluster()
    found, seconds = run.audit(), time.process_time() - start
    workspace = Workspace(RunFolder.open(out))
    audited = audit(workspace, Runtime.of(Settings()), every_column=True)  # for its attributes
    metadata = pd.read_csv(folder / "metadata.csv", dtype=str, index_col="path")
    truth = metadata.loc[workspace.rows.samples["path"]].drop(columns=["label", "split"])
    size = len(audited.auditor.encoding.sample.rows)
    print(f"{folder.name}, {table}: {found.verdict}, on {size} images, in {seconds:.0f} s")
    for finding, lead in zip(found.findings, audited.findings, strict=True):
        attribute, edit = lead.evidence.attribute, finding.edit
        print(
            f"  {finding.name} ({'confirmed' if finding.confirmed else 'unconfirmed'})",
            f"association {finding.association:.2f}, reliance {finding.reliance:.2f}",
            "+".join(finding.evidence),
            *(f"{name} {agreement(attribute, truth[name]):.0%}" for name in truth),
            f"{edit.description[:60]}: {edit.flipped:.0%}, control {edit.control:.0%}"
            if edit
            else "",
            sep="; ",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--table", action="append", choices=["blind", "train-only"])
    parser.add_argument("--tenfold", action="store_true", help="time it on more rows instead")
    given = parser.parse_args()
    for each in given.folders:
        if given.tenfold:
            tenfold(each)
        else:
            for name in given.table or ["blind"]:
                main(each, name)
