"""A table of strings, whatever file it came from."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from debias_cli.base.errors import DebiasError, did_you_mean, listed


@dataclass(frozen=True)
class Table:
    """Rows are indexed by their number in a spreadsheet, which messages quote."""

    path: Path
    rows: pd.DataFrame
    packed: tuple[str, ...] = ()
    """The columns whose images lie inside the file."""
    vocabularies: dict[str, list[str]] = field(default_factory=dict)
    """A column's values in their order, where the file declares one."""
    unsure: tuple[str, ...] = ()
    """Labels that stand for no class, by the custom of a published data set."""
    omits_absent_labels: bool = False
    """Whether a label has no column when no image has it, by the custom of an export."""

    @property
    def names(self) -> list[str]:
        return list(self.rows.columns)

    def has(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.names)

    def spelt(self, name: str) -> str:
        """That column's name, as the header spells it."""
        matches = [other for other in self.names if other.casefold() == name.strip().casefold()]
        if not matches:
            raise DebiasError(
                f"No column {name!r} in {self.path}. It has: {self.listed_names()}."
                f"{did_you_mean(name, self.names)}"
            )
        if len(matches) > 1:
            raise DebiasError(f"{self.path} has {len(matches)} columns named {name!r}. Keep one.")
        return matches[0]

    def listed_names(self) -> str:
        return listed(filter(None, self.names), most=50)

    def column(self, name: str) -> pd.Series:
        return self.rows[self.spelt(name)]

    def filled(self, name: str) -> pd.Series:
        """A column in which every row must have a value."""
        column = self.column(name)
        if len(empty := column.index[column == ""]):
            raise DebiasError(
                f"{self.path} has no {name} in row {listed(empty)}. Fill it in or remove the row."
            )
        return column

    def where(self, kept: pd.Series) -> "Table":
        return replace(self, rows=self.rows[kept])

    def with_column(self, name: str, values: pd.Series) -> "Table":
        return replace(self, rows=self.rows.assign(**{name: values}))
