"""What an audit finds on a benchmark's blind table, and how well that agrees with the truth.

python benchmarks/audits.py FOLDER...

A folder holds model/, blind.csv, and metadata.csv with the true attributes, as `make_beds.py`
writes them. Its run folder is kept inside it.
"""

import argparse
from pathlib import Path

import pandas as pd

import debias_cli
from debias_cli.groups.suspects import Suspect
from debias_cli.run.folder import RunFolder
from debias_cli.run.workspace import Workspace
from debias_cli.runtime import Runtime
from debias_cli.stages.audit import audit


def agreement(suspect: Suspect, truth: pd.Series) -> float:
    """The share of rows whose true value is the commonest among those of their found value."""
    table = pd.crosstab(
        suspect.codes, truth.to_numpy()[suspect.rows], suspect.weights, aggfunc="sum"
    ).fillna(0)
    return table.max(axis=1).sum() / table.to_numpy().sum()


def main(folder: Path) -> None:
    debias_cli.audit(folder / "model", folder / "blind.csv", folder / "audit-run")
    workspace = Workspace(RunFolder.open(folder / "audit-run"))
    found, evidence = audit(workspace, {}, Runtime.of({}), every_column=True)
    table = pd.read_csv(folder / "metadata.csv", dtype=str, index_col="path")
    truth = table.loc[workspace.samples["path"]].drop(columns=["label", "split"])
    print(f"{folder.name}: {len(found.findings)} findings")
    for finding, each in zip(found.findings, evidence, strict=True):
        gap = f"gap {100 * finding.gap:.0f}" if finding.confirmed else "unconfirmed"
        agreements = [f"{name} {agreement(each.suspect, truth[name]):.0%}" for name in truth]
        print(
            f"  {finding.name} ({finding.source}): tie {finding.association:.2f}, {gap}",
            *agreements,
            sep="; ",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    for given in parser.parse_args().folders:
        main(given)
