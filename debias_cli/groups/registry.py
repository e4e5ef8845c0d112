"""The sources of groups, by the names that --group-source takes."""

from debias_cli.groups.clusters import from_clusters
from debias_cli.groups.columns import from_columns
from debias_cli.groups.errors import from_errors
from debias_cli.groups.groups import Groups
from debias_cli.groups.probe import from_probe
from debias_cli.groups.signals import Signals

SOURCES = {
    "clusters": from_clusters,
    "probe": from_probe,
    "errors": from_errors,
    "true": from_columns,
}
INFERRED = "probe"
"""What selection and the report use where no true groups are named."""


def groups_from(source: str, signals: Signals) -> Groups:
    """A source sees one question at a time."""
    parts = [SOURCES[source](signals.where(rows)) for rows in signals.task.parts(signals.labels)]
    return Groups.joined(parts, signals.task)
